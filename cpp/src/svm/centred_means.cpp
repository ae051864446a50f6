#include "svm/centred_means.hpp"

#include <algorithm>
#include <cmath>

#include "kernel/feature_kernel.hpp"
#include "qp/cholesky.hpp"
#include "svm/clusters.hpp"

namespace fairmargin {
namespace {

/// Relative to the basis's kernel values. It keeps the weights from growing to cancel each other.
constexpr double kProjectionRidge = 1e-9;
/// The clusters' own means keep about this much even under the narrowest kernel.
constexpr double kLeastShareKept = 0.03;
/// Three times what clusters of 20 keep of rows that the kernel finds unrelated.
constexpr double kShareKeptIfNarrow = 0.15;
/// The relative error to assume of the means' Gram matrix.
constexpr double kGramNoise = 1e-12;
constexpr Index kRowsPerFill = 512;
/// Each costs a column of kernel products.
constexpr Index kMostClusters = 128;

/// A row for each mean, of each column's values.
Matrix means_of(const std::vector<ScoreMean>& means, const Matrix& columns) {
  Matrix all(means.size(), columns.cols());
  for (Index j = 0; j < all.cols(); ++j) {
    for (Index k = 0; k < all.rows(); ++k) all(k, j) = means[k].of(&columns(0, j));
  }
  return all;
}

/// A column for each target.
Matrix values_of(KernelMatrix<double>& kernel, Indices targets, Index sources) {
  Matrix values(sources, targets.size());
  std::vector<double*> out;
  for (auto column : values.colwise()) out.push_back(column.data());
  kernel.fill(targets, index_range(sources), out.data());
  return values;
}

}  // namespace

CentredMeans::CentredMeans(const KernelData& data, const KernelSvmSettings& settings,
                           const Matrix& exact_products, KernelMatrix<double>& precise, Team& team)
    : data_(&data), kind_(settings.kernel.kind), exact_(data.bands, team) {
  const Matrix gram = means_of(data.means, exact_products);
  Matrix symmetric = 0.5 * (gram + gram.transpose());
  symmetric.diagonal().array() += 1e-15 * data.largest_diagonal;
  exact_.set_gram(std::move(symmetric), kGramNoise);
  if (data.rows) project_onto_centres(settings, precise, team);
  if (!centres_ || least_share_kept(team) < kLeastShareKept) project_onto_clusters(precise, team);
}

void CentredMeans::project(const Matrix& basis_gram, const Matrix& with_means, Team& team) {
  const double ridge = std::max(kProjectionRidge * basis_gram.diagonal().cwiseAbs().mean(), 1e-150);
  const Cholesky factor(basis_gram, Vector::Constant(basis_gram.rows(), ridge), team);
  // Each ũ's weights sum to one, as u's do, so that a shift of the features changes nothing.
  const Vector balance = factor.solve(Vector::Ones(basis_gram.rows()));
  weights_ = factor.solve_lower(with_means);
  for (auto column : weights_.colwise()) {
    column = factor.solve_upper(column);
    column += (1.0 - column.sum()) / balance.sum() * balance;
  }
  gram_ = transposed_product(weights_, product(basis_gram, weights_));
}

void CentredMeans::project_onto_centres(const KernelSvmSettings& settings,
                                        KernelMatrix<double>& precise, Team& team) {
  const std::vector<Index> compared = compared_rows(*data_);
  const Index count = std::min(std::ssize(compared) / kLeastClusterSize, settings.centres);
  if (count == 0) return;
  centres_ = std::make_shared<const Rows<double>>(
      centres_of(*data_, clusters_of(*data_, compared, count, precise, team), team));
  const Index means = std::ssize(data_->means);
  const std::vector<Index> all = index_range(count);
  FeatureKernel<double> kernel(settings.kernel, data_->rows, centres_, team);
  Matrix with_means = Matrix::Zero(count, means);
  for (Index k = 0; k < means; ++k) {
    const auto& [rows, coefficients] = data_->means[k];
    for (Index first = 0; first < std::ssize(rows); first += kRowsPerFill) {
      const Index size = std::min(kRowsPerFill, std::ssize(rows) - first);
      with_means.col(k) += product(values_of(kernel, Indices(rows).subspan(first, size), count),
                                   as_vector(coefficients).segment(first, size));
    }
  }
  FeatureKernel<double> among_centres(settings.kernel, centres_, centres_, team);
  project(values_of(among_centres, all, count), with_means, team);
  products_.setZero(data_->size(), means);
  kernel.multiply_each(index_range(data_->size()), all, std::span(weights_.data(), weights_.size()),
                       means, products_.data());
}

void CentredMeans::project_onto_clusters(KernelMatrix<double>& precise, Team& team) {
  centres_.reset();
  const std::vector<Index> compared = compared_rows(*data_);
  const Index usual = std::min(std::ssize(compared) / kLeastClusterSize, kMostClusters);
  // They are smaller only if there would be too few to move each mean on its own.
  const Index count = std::min(std::max(usual, 2 * data_->bands.means()), std::ssize(compared));
  clusters_ = clusters_of(*data_, compared, count, precise, team);
  const std::vector<Index> all = index_range(data_->size());
  Matrix basis = Matrix::Zero(data_->size(), std::ssize(clusters_));
  for (Index k = 0; k < basis.cols(); ++k) {
    precise.multiply(all, clusters_[k].rows, clusters_[k].coefficients, &basis(0, k));
  }
  project(means_of(clusters_, basis), means_of(data_->means, basis).transpose(), team);
  products_ = product(basis, weights_);
  is_narrow_ = least_share_kept(team) < kShareKeptIfNarrow;
}

double CentredMeans::least_share_kept(Team& team) {
  const Matrix& whitening = exact_.face_basis();
  const Index contrasts = whitening.rows();
  if (contrasts == 0) return 1.0;
  const Matrix lost = product(whitening, product(exact_.gram() - gram_, whitening.transpose()));
  return Cholesky(Matrix::Identity(contrasts, contrasts) - lost, Vector::Constant(contrasts, 1e-9),
                  team)
      .smallest_pivot();
}

double CentredMeans::cost_at(const Vector& multipliers) const {
  return 0.5 * multipliers.dot(combination_of(exact_.gram() - gram_, multipliers));
}

void CentredMeans::certify(Solution& solution, const DualState& state, const Vector& multipliers) {
  const auto beta = as_vector(state.beta);
  const double unconstrained_norm = beta.dot(as_vector(state.scores));
  const Vector along = transposed_product(products_, beta);
  const double squared_norm =
      unconstrained_norm - multipliers.dot(2.0 * along - product(gram_, multipliers));
  Certificate& certificate = solution.certificate;
  certificate.objective +=
      0.5 * (squared_norm - as_vector(solution.coefficients).dot(as_vector(solution.scores)));

  const Vector means = means_of(data_->means, as_vector(state.scores));
  const Vector& exact = exact_.solve(means);
  const double dual = state.linear_part() - 0.5 * unconstrained_norm +
                      exact.dot(means - 0.5 * product(exact_.gram(), exact)) -
                      data_->bands.penalty(exact.lpNorm<1>());
  // No objective is negative, which can be the better bound.
  solution.approximation = certificate.duality_gap =
      std::max(0.0, certificate.objective - std::max(0.0, dual));
  // The exact multipliers are smaller by about the share that the projection keeps.
  std::vector<double>& own = solution.coefficients;
  own = data_->constraint_coefficients(span_of(overstates_own_parts() ? multipliers : exact));
  // Against new rows, that is too much for clusters, by as much as their own coefficient is too
  // little. Under a narrow kernel their own is right.
  const double of_exact = is_narrow_ ? 0.0 : 0.5;
  const Vector of_clusters = -product(weights_, multipliers);
  for (Index k = 0; k < std::ssize(clusters_) && !overstates_own_parts(); ++k) {
    const auto& [rows, shares] = clusters_[k];
    for (std::size_t entry = 0; entry < rows.size(); ++entry)
      own[rows[entry]] = std::lerp(of_clusters[k] * shares[entry], own[rows[entry]], of_exact);
  }
  for (Index i = 0; i < state.size(); ++i) own[i] += state.beta[i];
}

void CentredMeans::add_to(KernelSvmResult& model, const Vector& multipliers) const {
  const Vector coefficients = -product(weights_, multipliers);
  const bool is_linear = kind_ == KernelKind::kLinear;
  for (Index k = 0; k < std::ssize(clusters_); ++k) {
    const auto& [rows, shares] = clusters_[k];
    for (std::size_t entry = 0; entry < rows.size(); ++entry) {
      const double coefficient = coefficients[k] * shares[entry];
      model.coefficients[data_->original_row[rows[entry]]] += coefficient;
      if (is_linear) add_scaled((*data_->rows)[rows[entry]], coefficient, model.weights.data());
    }
  }
  if (!centres_) return;
  model.centre_coefficients.assign(coefficients.begin(), coefficients.end());
  model.centres.starts = {0};
  const Row<double> shift = data_->shift.as_row();
  for (Index k = 0; k < centres_->size(); ++k) {
    if (is_linear) add_scaled((*centres_)[k], coefficients[k], model.weights.data());
    append_combination(model.centres, 1.0, (*centres_)[k], 1.0, shift);
  }
}

}  // namespace fairmargin
