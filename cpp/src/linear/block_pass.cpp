// A block's side of a pass. RemoteRows reads the answers in the order written here.
#include <algorithm>
#include <stdexcept>

#include "linear/block_program.hpp"
#include "linear/linear_blocks.hpp"
#include "linear/local_rows.hpp"

namespace fairmargin {
namespace {

void write_sums(const Sums& sums, BlockSums& out) {
  append(out.totals, sums.scalars.matrix());
  append(out.totals, sums.vectors);
  append(out.totals, sums.curvature);
  out.maxima.push_back(sums.inverse_step);
}

void write_rates(const Rates& rates, bool with_gradients, BlockSums& out) {
  append(out.totals, rates.values);
  if (with_gradients) append(out.totals, rates.gradients);
  out.totals.push_back(rates.error_cost);
}

/// Σ cost scoreᵏ, for k = 0, 1 and 2.
void write_moments(const std::vector<double>& scores, const std::vector<double>& costs,
                   BlockSums& out) {
  const Vector weighted = as_vector(costs).cwiseProduct(as_vector(scores));
  out.totals.insert(out.totals.end(),
                    {as_vector(costs).sum(), weighted.sum(), weighted.dot(as_vector(scores))});
}

void answer(const RowCall& call, LocalRows& rows, const TrainingSet& data, BlockSums& out) {
  using enum RowCall::Method;
  switch (call.method) {
    case kMeanRows:
      return append(out.totals, rows.mean_rows());
    case kDerivatives:
      return write_sums(rows.derivatives(call.loss, call.vector, call.curvature), out);
    case kCurvatureProduct:
      return append(out.totals, rows.curvature_product(call.vector));
    case kBarrierStart:
      return rows.barrier_start(call.vector.array());
    case kBarrierAdvance:
      return write_sums(rows.barrier_advance(call.number, call.curvature, call.with_dual), out);
    case kBarrierPredict:
      return write_sums(rows.barrier_predict(call.vector), out);
    case kBarrierCorrect:
      return write_sums(rows.barrier_correct(call.vector, call.number), out);
    case kScoreMoments:
      return write_moments(rows.scores(call.vector), data.costs, out);
    case kRates:
    case kRateValues:
      return write_rates(rows.rates(call.vector, call.number), call.method == kRates, out);
  }
}

}  // namespace

BlockOutput run_block_pass(const Problem& block, std::span<const double> strengths,
                           std::span<const double> program, std::span<const double> state,
                           const Execution& execution) {
  const BlockProgram pass = BlockProgram::decode(program);
  if (column_count(block.features) + 1 != pass.width) {
    throw std::invalid_argument("The blocks of X do not all have the same number of columns.");
  }
  const auto is_fbi = [](const RowCall& call) {
    return call.loss == MarginLoss::kFbi || call.loss == MarginLoss::kFbiExactHessian;
  };
  const bool reads_strengths =
      std::ranges::any_of(pass.replayed, is_fbi) || std::ranges::any_of(pass.asked, is_fbi);
  if ((reads_strengths || !strengths.empty()) && strengths.size() != block.costs.size()) {
    throw std::invalid_argument("Each row needs one strength.");
  }
  Team team(execution);
  const TrainingSet data(block, pass.shift, team, strengths);
  LocalRows rows(data, team);
  if (pass.reads_state) rows.restore_barrier_point(state);
  BlockSums unwanted;
  for (const RowCall& call : pass.replayed) answer(call, rows, data, unwanted);
  BlockOutput output;
  for (const RowCall& call : pass.asked) answer(call, rows, data, output.sums);
  if (pass.writes_state) output.state = rows.barrier_point();
  return output;
}

}  // namespace fairmargin
