#include "svm/group_models.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/simd/dispatch.hpp"
#include "data/constraint_entries.hpp"
#include "kernel/feature_kernel.hpp"
#include "kernel/precomputed_kernel.hpp"
#include "qp/cholesky.hpp"
#include "rates/folds.hpp"

namespace fairmargin {
namespace {

// A row costs their square. Wide rows need more of them, and their SVM costs more too.
constexpr Index kFewestLandmarks = 192;
constexpr Index kMostLandmarks = 512;
constexpr double kLandmarksPerEntry = 1.25;
constexpr double kLandmarksPerColumn = 0.05;  // for sparse rows, as of text
constexpr Index kRowsInBatch = 1024;
constexpr Index kRowsInGram = 256;
/// Relative to the scatter of the kernel values. The one that predicts the folds best is taken.
constexpr std::array kRidges{1e-1, 1e-2, 1e-3, 1e-4, 1e-5};
constexpr double kJitter = 1e-10;

/// A column for each row: its sign, and its coefficient in each mean over its cost. Each mean's
/// are scaled to at most 1.
Matrix targets_of(const Problem& problem) {
  Matrix targets = Matrix::Zero(std::ssize(problem.constraints.starts), std::ssize(problem.costs));
  for (Index row = 0; row < targets.cols(); ++row) targets(0, row) = problem.signs[row];
  for_each_entry(problem.constraints, [&](Index mean, Index row, double coefficient) {
    if (problem.costs[row] > 0.0) targets(1 + mean, row) += coefficient / problem.costs[row];
  });
  const Vector largest = targets.cwiseAbs().rowwise().maxCoeff().cwiseMax(1e-300);
  targets.array().colwise() /= largest.array();
  return targets;
}

}  // namespace

/// Σ cost φ φᵀ and Σ cost φ targetsᵀ
struct GroupModels::Moments {
  Matrix gram;
  Matrix products;

  [[nodiscard]] Moments without(const Moments& part) const {
    return {.gram = gram - part.gram, .products = products - part.products};
  }
};

GroupModels::GroupModels(const Problem& problem, const KernelSvmSettings& settings,
                         std::span<const Index> folds, std::span<const Index> candidates,
                         Team& team)
    : team_(&team), data_(problem, settings, team, {}) {
  if (settings.kernel.kind == KernelKind::kPrecomputed) {
    kernel_ = precomputed_kernel(problem.features, data_.original_row, team);
  } else {
    kernel_ =
        std::make_unique<FeatureKernel<double>>(settings.kernel, data_.rows, data_.rows, team);
  }
  choose_landmarks(problem, candidates);
  const Matrix targets = targets_of(problem);
  std::array<std::vector<Index>, kFolds> members;
  for (Index row = 0; row < std::ssize(folds); ++row) {
    if (folds[row] >= 0) members[folds[row]].push_back(row);
  }
  std::array<Moments, kFolds> parts;
  Moments all = moments_of(problem, {}, targets);
  for (Index fold = 0; fold < kFolds; ++fold) {
    parts[fold] = moments_of(problem, members[fold], targets);
    all.gram += parts[fold].gram;
    all.products += parts[fold].products;
  }

  // A landmark's kernel value with itself is unlike that of any new row, so a fold does without its
  // own.
  std::array<std::vector<Index>, kFolds> own_landmarks;
  for (Index k = 0; k < std::ssize(landmarks_); ++k) {
    const Index fold = folds[data_.original_row[landmarks_[k]]];
    if (fold >= 0) own_landmarks[fold].push_back(k);
  }
  std::array<Matrix, kFolds> by_fold;
  double best_ridge = kRidges.front();
  double least_error = std::numeric_limits<double>::infinity();
  for (const double ridge : kRidges) {
    std::array<Matrix, kFolds> fitted;
    double error = 0.0;  // of the squares, less a constant
    for (Index fold = 0; fold < kFolds; ++fold) {
      fitted[fold] = solve(all.without(parts[fold]), ridge, own_landmarks[fold]);
      const Matrix slope = product(parts[fold].gram, fitted[fold]) - 2.0 * parts[fold].products;
      error += fitted[fold].cwiseProduct(slope).sum();
    }
    if (ridge != kRidges.front() && !(error < least_error)) break;
    least_error = error;
    best_ridge = ridge;
    by_fold = std::move(fitted);
  }
  coefficients_ = solve(all, best_ridge);

  fitted_ = held_out_.setZero(targets.cols(), targets.rows());
  for (Index fold = 0; fold < kFolds; ++fold) {
    for (Index first = 0; first < std::ssize(members[fold]); first += kRowsInBatch) {
      const Indices rows =
          Indices(members[fold])
              .subspan(first, std::min(kRowsInBatch, std::ssize(members[fold]) - first));
      const Matrix values = features(rows);
      const Matrix held_out = transposed_product(values, by_fold[fold]);
      const Matrix fitted = transposed_product(values, coefficients_);
      for (Index k = 0; k < values.cols(); ++k) {
        held_out_.row(rows[k]) = held_out.row(k);
        fitted_.row(rows[k]) = fitted.row(k);
      }
    }
  }
}

/// Evenly spaced among the distinct rows in their first order, so that repeats change nothing.
void GroupModels::choose_landmarks(const Problem& problem, Indices candidates) {
  std::vector<Index> rows(candidates.begin(), candidates.end());
  if (rows.empty()) rows = data_.original_row;
  std::erase_if(rows, [&](Index row) { return problem.costs[row] == 0.0; });
  std::ranges::sort(rows);
  double entries = 0.0;
  for (Index i = 0; data_.rows && i < data_.size(); ++i)
    entries += static_cast<double>((*data_.rows)[i].size) / static_cast<double>(data_.size());
  const double width = data_.rows ? static_cast<double>(data_.rows->columns()) : 0.0;
  const double richness = std::max(kLandmarksPerEntry * entries, kLandmarksPerColumn * width);
  const Index wanted = std::clamp(static_cast<Index>(richness), kFewestLandmarks, kMostLandmarks);
  for (const Index position : evenly_spaced(wanted, std::ssize(rows))) {
    landmarks_.push_back(data_.merged_into[rows[position]]);
  }
  const Index count = std::ssize(landmarks_);
  penalty_.setZero(count + 1, count + 1);
  std::vector<double*> columns;
  for (Index k = 0; k < count; ++k) columns.push_back(&penalty_(0, k));
  kernel_->fill(landmarks_, landmarks_, columns.data());
  centre_ = penalty_.topLeftCorner(count, count).rowwise().mean();
  // As a share of the landmarks' scatter in feature space, so that the kernel's scale is no matter.
  const double scatter = penalty_.trace() / static_cast<double>(count) - centre_.mean();
  if (scatter > 0.0) penalty_ /= scatter;
}

Matrix GroupModels::features(Indices rows) {
  Matrix values = Matrix::Ones(std::ssize(landmarks_) + 1, std::ssize(rows));
  std::vector<Index> merged;
  std::vector<double*> columns;
  for (Index k = 0; k < values.cols(); ++k) {
    merged.push_back(data_.merged_into[rows[k]]);
    columns.push_back(&values(0, k));
  }
  kernel_->fill(merged, landmarks_, columns.data());
  values.topRows(centre_.size()).colwise() -= centre_;
  return values;
}

GroupModels::Moments GroupModels::moments_of(const Problem& problem, Indices rows,
                                             const Matrix& targets) {
  const Index width = std::ssize(landmarks_) + 1;
  const Index height = width + targets.rows();
  const auto loops = simd::select<TriangleKernels>(team_->instruction_set());
  Matrix sums = Matrix::Zero(height, width);  // its lower triangle
  for (Index first = 0; first < std::ssize(rows); first += kRowsInGram) {
    team_->poll();
    const Indices batch = rows.subspan(first, std::min(kRowsInGram, std::ssize(rows) - first));
    const Index depth = std::ssize(batch);
    const Matrix values = features(batch);
    Vector weighted = Vector::Zero(Team::chunk_count(height, kGramStrip) * kGramStrip);
    Matrix strips(kGramStrip, weighted.size() / kGramStrip * depth);
    for (Index k = 0; k < depth; ++k) {
      const double root = std::sqrt(problem.costs[batch[k]]);
      weighted.head(height) << root * values.col(k), root * targets.col(batch[k]);
      for (Index top = 0; top < height; top += kGramStrip)
        strips.col(top / kGramStrip * depth + k) = weighted.segment<kGramStrip>(top);
    }
    team_->for_chunks(width, kGramStrip, [&](Index begin, Index end, int /*worker*/) {
      loops.add_gram(1.0, strips.data() + begin * depth, depth, height - begin, end - begin, height,
                     &sums(begin, begin));
    });
  }
  return {.gram = sums.topRows(width).selfadjointView<Eigen::Lower>(),
          .products = sums.bottomRows(targets.rows()).transpose()};
}

Matrix GroupModels::solve(const Moments& moments, double ridge, Indices unused) const {
  const Index count = std::ssize(landmarks_);
  const double scatter = moments.gram.diagonal().head(count).sum() / static_cast<double>(count);
  Matrix system = moments.gram + ridge * scatter * penalty_;
  Matrix products = moments.products;
  for (const Index k : unused) {
    system.row(k).setZero();
    system.col(k).setZero();
    system(k, k) = 1.0;
    products.row(k).setZero();
  }
  const Cholesky factor(system, (kJitter * system.diagonal().cwiseAbs()).cwiseMax(1e-150), *team_);
  Matrix solution = factor.solve_lower(products);
  for (auto column : solution.colwise()) column = factor.solve_upper(column);
  return solution;
}

void GroupModels::add_to(KernelSvmResult& model, const Vector& weights) const {
  const Vector combined = product(coefficients_, weights);
  const Index count = std::ssize(landmarks_);
  for (Index k = 0; k < count; ++k) {
    model.coefficients[data_.original_row[landmarks_[k]]] += combined[k];
  }
  model.intercept += combined[count] - centre_.dot(combined.head(count));
}

}  // namespace fairmargin
