#include "fairmargin/kernel_svm.hpp"

#include <string>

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
  return {.kind = kind_named(object.attr("kind").cast<std::string>()),
          .gamma = object.attr("gamma").cast<double>(),
          .coef0 = object.attr("coef0").cast<double>(),
          .degree = object.attr("degree").cast<int>()};
}

KernelSvmSettings as_settings(py::handle object) {
  return {.kernel = as_kernel(object.attr("kernel")),
          .tolerance = object.attr("tol").cast<double>(),
          .cache_megabytes = object.attr("cache_size").cast<double>(),
          .max_iterations = object.attr("max_iter").cast<Index>(),
          .max_gap = object.attr("max_gap").cast<std::optional<double>>(),
          .landmarks = object.attr("landmarks").cast<Index>(),
          .landmark_strata = as_optional_span<Index>(object.attr("landmark_strata")),
          .warm_start = as_optional_span<double>(object.attr("warm_start")),
          .progress = as_callback<Index, double>(object.attr("progress")),
          .forecast = as_callback<double>(object.attr("forecast"))};
}

py::dict to_dict(const KernelSvmResult& result) {
  py::dict fields;
  fields["certificate"] = bindings::to_dict(result.certificate);
  fields["coefficients"] = to_array(result.coefficients);
  fields["intercept"] = result.intercept;
  fields["weights"] = to_array(result.weights);
  fields["scores"] = to_array(result.scores);
  fields["fitted_scores"] = to_array(result.fitted_scores);
  fields["alpha"] = to_array(result.alpha);
  fields["kernel_evaluations"] = result.kernel_evaluations;
  return fields;
}

}  // namespace

void bind_kernel_svm(py::module_& module) {
  module.def("fit_kernel_svm", [](py::handle problem, py::handle settings, py::handle execution) {
    return to_dict(without_gil(fit_kernel_svm, as_problem(problem), as_settings(settings),
                               as_execution(execution)));
  });
  module.def("fit_kernel_svm_path", [](py::handle problem, py::handle cost_scales,
                                       py::handle settings, py::handle execution) {
    const std::vector<KernelSvmResult> path =
        without_gil(fit_kernel_svm_path, as_problem(problem), as_span<double>(cost_scales),
                    as_settings(settings), as_execution(execution));
    py::list results;
    for (const KernelSvmResult& result : path) results.append(to_dict(result));
    return results;
  });
  module.def("kernel_scores", [](py::handle kernel, py::handle support, py::handle coefficients,
                                 py::handle features, py::handle execution) {
    return to_array(without_gil(kernel_scores, as_kernel(kernel), as_matrix(support),
                                as_span<double>(coefficients), as_matrix(features),
                                as_execution(execution)));
  });
  module.def("entry_variance", [](py::handle matrix, py::handle weights, py::handle execution) {
    return without_gil(entry_variance, as_matrix(matrix), as_span<double>(weights),
                       as_execution(execution));
  });
}

}  // namespace fairmargin::bindings
