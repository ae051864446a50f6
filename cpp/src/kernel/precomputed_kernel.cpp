#include "kernel/precomputed_kernel.hpp"

#include <cmath>
#include <stdexcept>
#include <vector>

#include "data/row_reader.hpp"

namespace fairmargin {
namespace {

template <class Value>
class PrecomputedKernel final : public KernelMatrix<double> {
 public:
  PrecomputedKernel(const DenseView<Value>& view, Indices rows, Team& team)
      : view_(view), rows_(rows.begin(), rows.end()), team_(&team) {
    // Symmetry lets either index be the one that runs along memory.
    if (std::abs(view_.row_stride) < std::abs(view_.column_stride)) {
      std::swap(view_.row_stride, view_.column_stride);
    }
    check_entries();
  }

  void multiply(Indices targets, Indices sources, std::span<const double> weights, double* sums,
                std::span<double* const> columns) override {
    count_evaluations(std::ssize(targets), std::ssize(sources));
    team_->for_chunks(std::ssize(targets), 1024, [&](Index begin, Index end, int /*worker*/) {
      for (Index s = 0; s < std::ssize(sources); ++s) {
        for (Index t = begin; t < end; ++t) sums[t] += weights[s] * at(sources[s], targets[t]);
        for (Index t = begin; s < std::ssize(columns) && t < end; ++t) {
          columns[s][t] = at(sources[s], targets[t]);
        }
      }
    });
  }

  void fill(Indices targets, Indices sources, double* const* out) override {
    count_evaluations(std::ssize(targets), std::ssize(sources));
    team_->for_chunks(std::ssize(targets), 64, [&](Index begin, Index end, int /*worker*/) {
      for (Index t = begin; t < end; ++t) {
        for (Index s = 0; s < std::ssize(sources); ++s) out[t][s] = at(targets[t], sources[s]);
      }
    });
  }

 private:
  [[nodiscard]] double at(Index i, Index j) const {
    return view_.values[rows_[i] * view_.row_stride + rows_[j] * view_.column_stride];
  }

  void check_entries() const {
    const Index size = std::ssize(rows_);
    double largest = 0.0;
    for (Index i = 0; i < size; ++i) largest = std::max(largest, std::abs(at(i, i)));
    team_->for_chunks(size, 32, [&](Index begin, Index end, int /*worker*/) {
      for (Index j = 0; j < end; ++j) {
        for (Index i = begin; i < end; ++i) {
          check_entry(at(i, j));
          check_entry(at(j, i));
          if (std::abs(at(i, j) - at(j, i)) > 1e-4 * largest) {
            throw std::invalid_argument("A precomputed kernel matrix must be symmetric.");
          }
        }
      }
    });
  }

  DenseView<Value> view_;
  std::vector<Index> rows_;
  Team* team_;
};

}  // namespace

std::unique_ptr<KernelMatrix<double>> precomputed_kernel(const MatrixView& matrix, Indices rows,
                                                         Team& team) {
  if (row_count(matrix) != column_count(matrix)) {
    // scikit-learn's estimators report NaN and infinity before the shape.
    const Shift none;
    RowReader reader(matrix, none);
    for (const Index row : rows) {
      team.poll();
      reader.read(row);
    }
    throw std::invalid_argument("A precomputed kernel matrix must be square.");
  }
  if (const auto* view = std::get_if<DenseView<double>>(&matrix)) {
    return std::make_unique<PrecomputedKernel<double>>(*view, rows, team);
  }
  if (const auto* view = std::get_if<DenseView<float>>(&matrix)) {
    return std::make_unique<PrecomputedKernel<float>>(*view, rows, team);
  }
  throw std::invalid_argument("A precomputed kernel matrix must be dense, not sparse.");
}

}  // namespace fairmargin
