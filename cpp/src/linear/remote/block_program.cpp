#include "linear/remote/block_program.hpp"

#include <cmath>
#include <limits>
#include <stdexcept>

namespace fairmargin {
namespace {

constexpr Index kLongest = Index{std::numeric_limits<Column>::max()} + 1;

[[noreturn]] void refuse() {
  throw std::invalid_argument(
      "A message between the solver and a block is malformed. Every worker needs the same release "
      "of fairmargin.");
}

template <class... Values>
void append_numbers(std::vector<double>& values, Values... numbers) {
  (values.push_back(static_cast<double>(numbers)), ...);
}

template <class Enum>
Enum read_enum(FlatReader& reader, Enum last) {
  return static_cast<Enum>(reader.integer(static_cast<Index>(last)));
}

void append_calls(std::vector<double>& values, const std::vector<RowCall>& calls) {
  append_numbers(values, calls.size());
  for (const RowCall& call : calls) {
    append_numbers(values, call.method, call.number, call.loss, call.curvature, call.with_dual,
                   call.detail, call.vector.size());
    append(values, call.vector);
  }
}

std::vector<RowCall> read_calls(FlatReader& reader, Index width) {
  using enum RowCall::Method;
  std::vector<RowCall> calls;
  for (Index left = reader.integer(kLongest); left > 0; --left) {
    RowCall& call = calls.emplace_back();
    call.method = read_enum(reader, kLast);
    call.number = reader.number();
    call.loss = read_enum(reader, MarginLoss::kLast);
    call.curvature = read_enum(reader, Curvature::kFull);
    call.with_dual = reader.integer(1) != 0;
    call.detail = read_enum(reader, Detail::kFullMetric);
    call.vector = reader.matrix(reader.integer(kLongest), 1);
    const bool has_vector = call.method != kMeanRows && call.method != kBarrierAdvance;
    if (has_vector && call.vector.size() != (call.method == kBarrierStart ? 2 : width)) refuse();
  }
  return calls;
}

}  // namespace

std::vector<double> BlockProgram::encode() const {
  std::vector<double> values;
  append_numbers(values, width, reads_state, writes_state, shift.columns.size());
  for (std::size_t k = 0; k < shift.columns.size(); ++k) {
    append_numbers(values, shift.columns[k], shift.values[k]);
  }
  append_calls(values, replayed);
  append_calls(values, asked);
  return values;
}

BlockProgram BlockProgram::decode(std::span<const double> values) {
  FlatReader reader(values);
  BlockProgram program;
  program.width = reader.integer(kLongest);
  program.reads_state = reader.integer(1) != 0;
  program.writes_state = reader.integer(1) != 0;
  for (Index left = reader.integer(program.width); left > 0; --left) {
    program.shift.columns.push_back(static_cast<Column>(reader.integer(program.width - 2)));
    program.shift.values.push_back(reader.number());
  }
  program.replayed = read_calls(reader, program.width);
  program.asked = read_calls(reader, program.width);
  return program;
}

void append(std::vector<double>& values, const Eigen::Ref<const Matrix>& matrix) {
  for (Index k = 0; k < matrix.cols() && matrix.rows() > 0; ++k) {
    values.insert(values.end(), matrix.col(k).data(), matrix.col(k).data() + matrix.rows());
  }
}

Matrix FlatReader::matrix(Index rows, Index columns) {
  if (rows * columns > std::ssize(rest_)) refuse();
  Matrix taken = Eigen::Map<const Matrix>(rest_.data(), rows, columns);
  rest_ = rest_.subspan(rows * columns);
  return taken;
}

Index FlatReader::integer(Index most) {
  const double value = number();
  if (std::isnan(value) || value < 0.0 || value > static_cast<double>(most)) refuse();
  return static_cast<Index>(value);
}

}  // namespace fairmargin
