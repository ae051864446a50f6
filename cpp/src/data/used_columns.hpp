#pragma once

#include <optional>
#include <vector>

#include "data/row.hpp"
#include "fairmargin/matrix.hpp"

namespace fairmargin {

/// A sparse matrix without its empty columns, of which hashed features have millions.
class UsedColumns {
 public:
  /// Nothing, unless most columns are empty. The matrix's values stay borrowed.
  static std::optional<UsedColumns> of(const MatrixView& matrix);

  [[nodiscard]] MatrixView matrix() const;

  /// One value for each used column, as one for each of the matrix's, with zeros for the rest.
  [[nodiscard]] std::vector<double> expand(const std::vector<double>& values) const;

  /// The reverse, of a linear model. Its intercept stays last.
  [[nodiscard]] std::vector<double> narrow(std::span<const double> model) const;

  [[nodiscard]] const std::vector<Column>& columns() const { return used_; }

 private:
  MatrixView whole_;
  std::vector<Column> used_;
  /// The entries' new columns, in the matrix's own type of index.
  std::variant<std::vector<std::int32_t>, std::vector<std::int64_t>> indices_;
};

}  // namespace fairmargin
