#include "linear/remote/remote_rows.hpp"

#include <cmath>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "linear/remote/block_program.hpp"

namespace fairmargin {
namespace {

using enum RowCall::Method;

bool needs_interior_point(const RowCall& call) {
  return call.method == kBarrierAdvance || call.method == kBarrierPredict ||
         call.method == kBarrierCorrect;
}

/// The way to the blocks, which all kinds of pass share.
class BlockLink {
 public:
  BlockLink(const PassRunner& run, Index width, Index means, Shift shift)
      : run_(&run), means_(means) {
    program_.width = width;
    program_.shift = std::move(shift);
  }

  [[nodiscard]] Index width() const { return program_.width; }
  [[nodiscard]] Index means() const { return means_; }

  BlockSums pass(std::vector<RowCall> asked, std::vector<RowCall> replayed = {}) {
    program_.reads_state = needs_interior_point((replayed.empty() ? asked : replayed).front());
    program_.writes_state = asked.back().method == kBarrierAdvance;
    program_.replayed = std::move(replayed);
    program_.asked = std::move(asked);
    return (*run_)({.program = program_.encode(),
                    .reads_state = program_.reads_state,
                    .writes_state = program_.writes_state});
  }

  [[nodiscard]] Sums sums_of(const BlockSums& answer, Index vectors, Curvature curvature) const {
    FlatReader totals(answer.totals);
    return {.scalars = totals.matrix(Sums::kScalarCount, 1).array(),
            .inverse_step = FlatReader(answer.maxima).number(),
            .vectors = totals.matrix(width(), vectors),
            .curvature = totals.matrix(width(), curvature_columns(curvature, width()))};
  }

  RowCall curvature_source;  ///< to replay before a product with the curvature

 private:
  const PassRunner* run_;
  BlockProgram program_;
  Index means_;
};

class RemoteNewtonPasses final : public NewtonPasses {
 public:
  explicit RemoteNewtonPasses(std::shared_ptr<BlockLink> link) : link_(std::move(link)) {}

  [[nodiscard]] Index width() const override { return link_->width(); }

  Matrix mean_rows() override {
    return FlatReader(link_->pass({{.method = kMeanRows}}).totals)
        .matrix(width(), 2 * link_->means());
  }

  Sums derivatives(MarginLoss loss, const Vector& model, Curvature curvature) override {
    line_origin_ = {.method = kDerivatives, .vector = model, .loss = loss, .curvature = curvature};
    if (curvature == Curvature::kDiagonal) link_->curvature_source = line_origin_;
    return derivatives_for(line_origin_);
  }

  Vector curvature_product(const Vector& direction) override {
    const BlockSums answer = link_->pass({{.method = kCurvatureProduct, .vector = direction}},
                                         {link_->curvature_source});
    return FlatReader(answer.totals).matrix(width(), 1);
  }

  void set_line(const Vector& direction) override { direction_ = direction; }

  // A line search nearly always ends at its last trial. So each trial takes all the derivatives,
  // and the next Newton step needs no pass of its own.
  Sums along(MarginLoss loss, double length) override {
    RowCall trial = line_origin_;
    // The FBI-loss's variants differ in their curvature alone.
    if (loss != MarginLoss::kFbi || trial.loss != MarginLoss::kFbiExactHessian) trial.loss = loss;
    trial.vector += length * direction_;
    const Sums& there = derivatives_for(trial);
    Sums sums;
    sums.scalars[Sums::kLoss] = there.scalars[Sums::kLoss];
    sums.scalars[Sums::kSlope] = -direction_.dot(there.vectors.col(0) + there.vectors.col(1));
    return sums;
  }

 private:
  const Sums& derivatives_for(const RowCall& call) {
    if (!latest_ || latest_->first.loss != call.loss ||
        latest_->first.curvature != call.curvature || latest_->first.vector != call.vector) {
      latest_.emplace(call, link_->sums_of(link_->pass({call}), 2, call.curvature));
    }
    return latest_->second;
  }

  std::shared_ptr<BlockLink> link_;
  RowCall line_origin_;  ///< the last derivatives()
  Vector direction_;
  std::optional<std::pair<RowCall, Sums>> latest_;  ///< of derivatives() or along()
};

class RemoteBarrierPasses final : public BarrierPasses {
 public:
  explicit RemoteBarrierPasses(std::shared_ptr<BlockLink> link) : link_(std::move(link)) {}

  void start(const Eigen::Array2d& shares) override {
    since_advance_ = {{.method = kBarrierStart, .vector = shares.matrix()}};
  }

  Sums advance(double length, Curvature curvature, bool with_dual) override {
    // A step of no length from the new point gives its curvatures again.
    link_->curvature_source = {.method = kBarrierAdvance, .curvature = curvature};
    const RowCall call{.method = kBarrierAdvance,
                       .number = length,
                       .curvature = curvature,
                       .with_dual = with_dual};
    return link_->sums_of(link_->pass({call}, std::exchange(since_advance_, {})), 3, curvature);
  }

  Sums predict(const Vector& direction) override {
    return step({.method = kBarrierPredict, .vector = direction}, 2);
  }

  Sums correct(const Vector& direction, double mu) override {
    return step({.method = kBarrierCorrect, .vector = direction, .number = mu}, 0);
  }

 private:
  Sums step(const RowCall& call, Index vectors) {
    const BlockSums answer = link_->pass({call}, since_advance_);
    since_advance_.push_back(call);
    return link_->sums_of(answer, vectors, Curvature::kNone);
  }

  std::shared_ptr<BlockLink> link_;
  std::vector<RowCall> since_advance_;
};

class RemoteRatePasses final : public RatePasses {
 public:
  explicit RemoteRatePasses(std::shared_ptr<BlockLink> link) : link_(std::move(link)) {}

  PassSums rate_sums(const Vector& model, double bandwidth, Detail detail) override {
    const BlockSums answer = link_->pass(
        {{.method = kRateSums, .vector = model, .number = bandwidth, .detail = detail}});
    FlatReader reader(answer.totals);
    PassSums all = PassSums::empty(link_->width(), link_->means(), detail);
    for (Matrix* part : {&all.histogram, &all.mean_gradients, &all.class_gradients, &all.metric}) {
      *part = reader.matrix(part->rows(), part->cols());
    }
    return all;
  }

 private:
  std::shared_ptr<BlockLink> link_;
};

}  // namespace

RowPasses remote_passes(const PassRunner& run, Index width, Index means, Shift shift) {
  const auto link = std::make_shared<BlockLink>(run, width, means, std::move(shift));
  return {.newton = std::make_unique<RemoteNewtonPasses>(link),
          .barrier = std::make_unique<RemoteBarrierPasses>(link),
          .rates = std::make_unique<RemoteRatePasses>(link)};
}

}  // namespace fairmargin
