#include "kernel/first_order_errors.hpp"

#include <cmath>
#include <cstring>

#include "kernel/integer_rows.hpp"

namespace fairmargin {
namespace {

constexpr Index kRowsInLinearSum = 512;

/// Σⱼ cⱼ o(xᵢ) o(xⱼ) (1 + 2γ xᵢ·xⱼ) for each i. It leaves out j = i, whose true value is 1 however
/// the row is rounded. read(i, row) writes xᵢ.
template <class Read>
Vector linearised_scores(double gamma, Index columns, std::span<const double> coefficients,
                         Team& team, const Read& read) {
  const Index size = std::ssize(coefficients);
  Matrix parts = Matrix::Zero(columns + 1, Team::chunk_count(size, kRowsInLinearSum));
  team.for_chunks(size, kRowsInLinearSum, [&](Index begin, Index end, int /*worker*/) {
    Vector row(columns);
    for (Index j = begin; j < end; ++j) {
      if (coefficients[j] == 0.0) continue;
      read(j, row);
      const double weight = coefficients[j] * std::exp(-gamma * row.squaredNorm());
      parts.col(begin / kRowsInLinearSum).head(columns) += 2.0 * gamma * weight * row;
      parts(columns, begin / kRowsInLinearSum) += weight;
    }
  });
  const Vector model = parts.rowwise().sum();
  Vector scores(size);
  team.for_chunks(size, kRowsInLinearSum, [&](Index begin, Index end, int /*worker*/) {
    Vector row(columns);
    for (Index i = begin; i < end; ++i) {
      read(i, row);
      const double exponent = gamma * row.squaredNorm();
      const double factor = std::exp(-exponent);
      const double own = coefficients[i] * factor * (1.0 + 2.0 * exponent);
      scores[i] = factor * (model.head(columns).dot(row) + model[columns] - own);
    }
  });
  return scores;
}

}  // namespace

Vector first_order_errors(double gamma, const Rows<double>& rows, const Rows<float>& rounded,
                          std::span<const double> coefficients, Team& team) {
  const auto read_exact = [&](Index i, Vector& row) {
    std::copy_n(rows[i].values, row.size(), row.data());
  };
  const auto read_rounded = [&](Index i, Vector& row) {
    Eigen::VectorX<std::int16_t> entries(row.size());
    std::memcpy(entries.data(), rounded[i].values, row.size() * sizeof(std::int16_t));
    row = entries.cast<double>() * trailing_word(rounded[i], kUnitWord);
  };
  return linearised_scores(gamma, rows.columns(), coefficients, team, read_rounded) -
         linearised_scores(gamma, rows.columns(), coefficients, team, read_exact);
}

}  // namespace fairmargin
