#include "linear/remote_rows.hpp"

#include <cmath>
#include <utility>

#include "linear/newton_system.hpp"

namespace fairmargin {
namespace {

using enum RowCall::Method;

bool needs_interior_point(const RowCall& call) {
  return call.method == kBarrierAdvance || call.method == kBarrierPredict ||
         call.method == kBarrierCorrect;
}

}  // namespace

RemoteRows::RemoteRows(const PassRunner& run, Index width, Index means, Shift shift)
    : run_(&run), means_(means) {
  program_.width = width;
  program_.shift = std::move(shift);
}

BlockSums RemoteRows::pass(std::vector<RowCall> asked, std::vector<RowCall> replayed) {
  program_.reads_state = needs_interior_point((replayed.empty() ? asked : replayed).front());
  program_.writes_state = asked.back().method == kBarrierAdvance;
  program_.replayed = std::move(replayed);
  program_.asked = std::move(asked);
  return (*run_)({.program = program_.encode(),
                  .reads_state = program_.reads_state,
                  .writes_state = program_.writes_state});
}

Sums RemoteRows::sums_of(const BlockSums& answer, Index vectors, Curvature curvature) const {
  FlatReader totals(answer.totals);
  return {.scalars = totals.matrix(Sums::kScalarCount, 1).array(),
          .inverse_step = FlatReader(answer.maxima).number(),
          .vectors = totals.matrix(width(), vectors),
          .curvature = totals.matrix(width(), curvature_columns(curvature, width()))};
}

Matrix RemoteRows::mean_rows() {
  return FlatReader(pass({{.method = kMeanRows}}).totals).matrix(width(), 2 * means_);
}

const Sums& RemoteRows::derivatives_for(const RowCall& call) {
  if (!latest_ || latest_->first.loss != call.loss || latest_->first.curvature != call.curvature ||
      latest_->first.vector != call.vector) {
    latest_.emplace(call, sums_of(pass({call}), 2, call.curvature));
  }
  return latest_->second;
}

Sums RemoteRows::derivatives(MarginLoss loss, const Vector& model, Curvature curvature) {
  line_origin_ = {.method = kDerivatives, .vector = model, .loss = loss, .curvature = curvature};
  if (curvature == Curvature::kDiagonal) curvature_source_ = line_origin_;
  return derivatives_for(line_origin_);
}

// A line search nearly always ends at its last trial. So each trial takes all the derivatives, and
// the next Newton step needs no pass of its own.
Sums RemoteRows::along(MarginLoss loss, double length) {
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

Vector RemoteRows::curvature_product(const Vector& direction) {
  const BlockSums answer =
      pass({{.method = kCurvatureProduct, .vector = direction}}, {curvature_source_});
  return FlatReader(answer.totals).matrix(width(), 1);
}

void RemoteRows::barrier_start(const Eigen::Array2d& shares) {
  since_advance_ = {{.method = kBarrierStart, .vector = shares.matrix()}};
}

Sums RemoteRows::barrier_advance(double length, Curvature curvature, bool with_dual) {
  // A step of no length from the new point gives its curvatures again.
  curvature_source_ = {.method = kBarrierAdvance, .curvature = curvature};
  const RowCall call{
      .method = kBarrierAdvance, .number = length, .curvature = curvature, .with_dual = with_dual};
  return sums_of(pass({call}, std::exchange(since_advance_, {})), 3, curvature);
}

Sums RemoteRows::barrier_step(const RowCall& call, Index vectors) {
  const BlockSums answer = pass({call}, since_advance_);
  since_advance_.push_back(call);
  return sums_of(answer, vectors, Curvature::kNone);
}

Sums RemoteRows::barrier_predict(const Vector& direction) {
  return barrier_step({.method = kBarrierPredict, .vector = direction}, 2);
}

Sums RemoteRows::barrier_correct(const Vector& direction, double mu) {
  return barrier_step({.method = kBarrierCorrect, .vector = direction, .number = mu}, 0);
}

double RemoteRows::score_spread(const Vector& model) {
  // Without the intercept, the shifted rows' scores lie around zero, so their moments don't cancel.
  const BlockSums answer = pass({{.method = kScoreMoments, .vector = weights_of(model)}});
  const Vector moments = FlatReader(answer.totals).matrix(3, 1);
  const double mean = moments[1] / moments[0];
  return std::sqrt(std::max(0.0, moments[2] / moments[0] - mean * mean));
}

Rates RemoteRows::read_rates(FlatReader& reader, bool with_gradients) const {
  return {.values = reader.matrix(means_, 1),
          .gradients = reader.matrix(width(), with_gradients ? means_ : 0),
          .error_cost = reader.number()};
}

Rates RemoteRows::rates(const Vector& model, double bandwidth) {
  const BlockSums answer = pass({{.method = kRates, .vector = model, .number = bandwidth}});
  FlatReader reader(answer.totals);
  return read_rates(reader, true);
}

std::vector<Rates> RemoteRows::rates_of_each(const std::vector<Vector>& models) {
  std::vector<RowCall> calls;
  for (const Vector& model : models) {
    calls.push_back({.method = kRateValues, .vector = model, .number = 1.0});
  }
  const BlockSums answer = pass(std::move(calls));
  FlatReader reader(answer.totals);
  std::vector<Rates> all(models.size());
  for (Rates& each : all) each = read_rates(reader, false);
  return all;
}

}  // namespace fairmargin
