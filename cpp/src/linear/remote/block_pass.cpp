// A block's side of a pass. remote_rows.cpp reads the answers in the order written here.
#include "linear/remote/block_pass.hpp"

#include <algorithm>
#include <stdexcept>

#include "linear/remote/block_program.hpp"
#include "linear/rows/local_rows.hpp"

namespace fairmargin {
namespace {

void write_sums(const Sums& sums, BlockSums& out) {
  append(out.totals, sums.scalars.matrix());
  append(out.totals, sums.vectors);
  append(out.totals, sums.curvature);
  out.maxima.push_back(sums.inverse_step);
}

void write_rate_sums(const PassSums& totals, BlockSums& out) {
  for (const Matrix* part :
       {&totals.histogram, &totals.mean_gradients, &totals.class_gradients, &totals.metric}) {
    append(out.totals, *part);
  }
}

void answer(const RowCall& call, LocalRows& rows, BlockSums& out) {
  const auto& [newton, barrier, rates] = rows.passes;
  using enum RowCall::Method;
  switch (call.method) {
    case kMeanRows:
      return append(out.totals, newton->mean_rows());
    case kDerivatives:
      return write_sums(newton->derivatives(call.loss, call.vector, call.curvature), out);
    case kCurvatureProduct:
      return append(out.totals, newton->curvature_product(call.vector));
    case kBarrierStart:
      return barrier->start(call.vector.array());
    case kBarrierAdvance:
      return write_sums(barrier->advance(call.number, call.curvature, call.with_dual), out);
    case kBarrierPredict:
      return write_sums(barrier->predict(call.vector), out);
    case kBarrierCorrect:
      return write_sums(barrier->correct(call.vector, call.number), out);
    case kRateSums:
      return write_rate_sums(rates->rate_sums(call.vector, call.number, call.detail), out);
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
  const auto is_squared = [](const RowCall& call) { return call.loss == MarginLoss::kSquared; };
  if ((std::ranges::any_of(pass.replayed, is_squared) ||
       std::ranges::any_of(pass.asked, is_squared)) &&
      block.targets.size() != block.costs.size()) {
    throw std::invalid_argument("Each row needs one target.");
  }
  Team team(execution);
  const TrainingSet data(block, pass.shift, team, strengths);
  LocalRows rows(data, team);
  if (pass.reads_state) rows.barrier_point.restore(state);
  BlockSums unwanted;
  for (const RowCall& call : pass.replayed) answer(call, rows, unwanted);
  BlockOutput output;
  for (const RowCall& call : pass.asked) answer(call, rows, output.sums);
  if (pass.writes_state) output.state = rows.barrier_point.saved();
  return output;
}

}  // namespace fairmargin
