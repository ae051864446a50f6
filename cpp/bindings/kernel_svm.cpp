#include "fairmargin/kernel_svm.hpp"

#include <memory>
#include <string>

#include "api/cross_fit.hpp"
#include "api/kernel_predictor.hpp"
#include "convert.hpp"
#include "module.hpp"

namespace fairmargin::bindings {
namespace {

KernelKind kind_named(const std::string& name) {
  if (name == "rbf") return KernelKind::kRbf;
  if (name == "linear") return KernelKind::kLinear;
  if (name == "poly") return KernelKind::kPolynomial;
  if (name == "precomputed") return KernelKind::kPrecomputed;
  throw py::value_error("Unknown kernel '" + name + "'.");
}

Kernel as_kernel(py::handle object) {
  return {.kind = kind_named(attribute(object, "kind").cast<std::string>()),
          .gamma = attribute(object, "gamma").cast<double>(),
          .coef0 = attribute(object, "coef0").cast<double>(),
          .degree = attribute(object, "degree").cast<int>()};
}

std::optional<SearchStart> as_start(py::handle object) {
  if (object.is_none()) return {};
  return SearchStart{
      .coefficients = as_span<double>(attribute(object, "coefficients")),
      .centre_coefficients = as_span<double>(attribute(object, "centre_coefficients")),
      .intercept = attribute(object, "intercept").cast<double>(),
      .scores = as_span<double>(attribute(object, "scores")),
      .fitted_scores = as_span<double>(attribute(object, "fitted_scores")),
      .objective = attribute(object, "objective").cast<double>(),
      .duality_gap = attribute(object, "duality_gap").cast<double>()};
}

KernelSvmSettings as_settings(py::handle object, std::span<const RateLimits> limits) {
  return {.kernel = as_kernel(attribute(object, "kernel")),
          .tolerance = attribute(object, "tol").cast<double>(),
          .cache_megabytes = attribute(object, "cache_size").cast<double>(),
          .max_iterations = attribute(object, "max_iter").cast<Index>(),
          .landmarks = attribute(object, "landmarks").cast<Index>(),
          .landmark_strata = as_optional_span<Index>(attribute(object, "landmark_strata")),
          .warm_start = as_optional_span<double>(attribute(object, "warm_start")),
          .progress = as_callback<Index, double>(attribute(object, "progress")),
          .forecast = as_callback<double>(attribute(object, "forecast")),
          .rate_limits = limits,
          .with_own_parts = attribute(object, "with_own_parts").cast<bool>(),
          .centres = attribute(object, "centres").cast<Index>(),
          .start = as_start(attribute(object, "start"))};
}

py::dict fields_of(const KernelSvmResult& result) {
  py::dict fields = new_dict();
  fields["certificate"] = to_dict(result.certificate);
  fields["coefficients"] = to_array(result.coefficients);
  fields["intercept"] = result.intercept;
  fields["weights"] = to_array(result.weights);
  fields["scores"] = to_array(result.scores);
  fields["fitted_scores"] = to_array(result.fitted_scores);
  fields["own_parts"] = to_array(result.own_parts);
  fields["centre_coefficients"] = to_array(result.centre_coefficients);
  fields["centre_values"] = to_array(result.centres.values);
  fields["centre_indices"] = to_array(result.centres.indices);
  fields["centre_starts"] = to_array(result.centres.starts);
  fields["alpha"] = to_array(result.alpha);
  fields["kernel_evaluations"] = result.kernel_evaluations;
  fields["used_float64"] = result.used_float64;
  return fields;
}

constexpr const char* kPredictorName = "fairmargin.KernelPredictor";

/// A capsule, and the support vectors that it may point into.
py::object make_predictor(py::handle kernel, py::handle support, py::handle for_signs,
                          py::handle execution) {
  const py::object capsule = to_capsule(
      without_gil(
          [](const auto&... arguments) { return std::make_unique<KernelPredictor>(arguments...); },
          as_kernel(kernel), as_matrix(support), as_optional_span<double>(for_signs),
          as_execution(execution)),
      kPredictorName);
  return tuple_of(capsule, support);
}

}  // namespace

void bind_kernel_svm(py::module_& module) {
  load_numpy();
  module.def("fit_kernel_svm", [](py::handle problem, py::handle settings, py::handle execution) {
    return to_list(
        without_gil(fit_kernel_svm, as_problem(problem),
                    as_settings(settings, as_rate_limits(attribute(settings, "rate_limits"))),
                    as_execution(execution)),
        fields_of);
  });
  module.def("fit_kernel_svm_path", [](py::handle problem, py::handle cost_scales,
                                       py::handle settings, py::handle execution) {
    const std::vector<KernelSvmResult> path =
        without_gil(fit_kernel_svm_path, as_problem(problem), as_span<double>(cost_scales),
                    as_settings(settings, as_rate_limits(attribute(settings, "rate_limits"))),
                    as_execution(execution));
    return to_list(path, fields_of);
  });
  module.def("kernel_scores", [](py::handle kernel, py::handle support, py::handle coefficients,
                                 py::handle features, py::handle execution) {
    return to_array(without_gil(kernel_scores, as_kernel(kernel), as_matrix(support),
                                as_span<double>(coefficients), as_matrix(features),
                                as_execution(execution)));
  });
  module.def("row_coefficients", [](py::handle problem, py::handle weights, py::handle scores,
                                    py::handle execution) {
    return to_array(without_gil(row_coefficients, as_problem(problem), as_span<double>(weights),
                                as_span<double>(scores), as_execution(execution)));
  });
  module.def("kernel_predictor", make_predictor);
  module.def(
      "predictor_scores", [](const py::tuple& made, py::handle coefficients, py::handle intercepts,
                             py::handle features, py::handle execution) {
        const auto* predictor =
            static_cast<const KernelPredictor*>(capsule_contents(made[0], kPredictorName));
        return to_array(without_gil(
            [predictor](const auto&... arguments) { return predictor->scores(arguments...); },
            as_span<double>(coefficients), as_span<double>(intercepts), as_matrix(features),
            as_execution(execution)));
      });
  module.def("entry_variance", [](py::handle matrix, py::handle weights, py::handle execution) {
    return without_gil(entry_variance, as_matrix(matrix), as_span<double>(weights),
                       as_execution(execution));
  });
}

}  // namespace fairmargin::bindings
