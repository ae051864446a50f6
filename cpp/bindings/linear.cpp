#include "fairmargin/linear.hpp"

#include "api/combine_scores.hpp"
#include "api/cross_fit.hpp"
#include "api/linear_blocks.hpp"
#include "api/prepared_rows.hpp"
#include "convert.hpp"
#include "module.hpp"

namespace fairmargin::bindings {
namespace {

LinearLoss loss_named(const std::string& name) {
  if (name == "hinge") return LinearLoss::kHinge;
  if (name == "squared_hinge") return LinearLoss::kSquaredHinge;
  if (name == "logistic") return LinearLoss::kLogistic;
  if (name == "squared") return LinearLoss::kSquared;
  if (name == "fbi") return LinearLoss::kFbi;
  throw py::value_error("Unknown loss '" + name + "'.");
}

LinearSettings as_linear_settings(py::handle object, std::span<const RateLimits> limits) {
  const auto signs = as_optional_span<std::int8_t>(attribute(object, "signs"));
  return {.loss = loss_named(attribute(object, "loss").cast<std::string>()),
          .strengths = as_optional_span<double>(attribute(object, "strengths")),
          .tolerance = attribute(object, "tol").cast<double>(),
          .max_iterations = attribute(object, "max_iter").cast<Index>(),
          .progress = as_callback<Index, double>(attribute(object, "progress")),
          .rate_limits = limits,
          .has_intercept = attribute(object, "has_intercept").cast<bool>(),
          .is_penalised = attribute(object, "is_penalised").cast<bool>(),
          .warm_start = as_optional_span<double>(attribute(object, "warm_start")),
          .mean_noise = as_optional_span<double>(attribute(object, "mean_noise")),
          .l1_ratio = attribute(object, "l1_ratio").cast<double>(),
          .signs = {reinterpret_cast<const WeightSign*>(signs.data()), signs.size()}};
}

/// The caller keeps `callable` alive.
PassRunner as_pass_runner(py::handle callable) {
  return with_gil([callable](const BlockPass& pass) -> BlockSums {
    const py::tuple sums = call_python(callable, to_array(pass.program),
                                       py::bool_(pass.reads_state), py::bool_(pass.writes_state));
    const auto totals = as_span<double>(sums[0]);
    const auto maxima = as_span<double>(sums[1]);
    return {.totals = {totals.begin(), totals.end()}, .maxima = {maxima.begin(), maxima.end()}};
  });
}

py::dict fields_of(const LinearResult& result) {
  py::dict fields = new_dict();
  fields["certificate"] = to_dict(result.certificate);
  fields["weights"] = to_array(result.weights);
  fields["intercept"] = result.intercept;
  fields["scores"] = to_array(result.scores);
  fields["optimism"] = result.optimism;
  return fields;
}

py::list list_of(const std::vector<LinearResult>& results) {
  return to_list(results, fields_of);
}

constexpr const char* kRowsName = "fairmargin.PreparedRows";

/// From a capsule and the X that it may still read.
const PreparedRows* as_prepared(py::handle pair) {
  return static_cast<const PreparedRows*>(capsule_contents(pair.cast<py::tuple>()[0], kRowsName));
}

void bind_rows_in_memory(py::module_& module) {
  module.def("prepare_rows", [](py::handle problem, py::handle settings, py::handle execution) {
    auto rows =
        without_gil([](const auto&... all) { return std::make_unique<PreparedRows>(all...); },
                    as_problem(problem), as_linear_settings(settings, {}), as_execution(execution));
    return tuple_of(to_capsule(std::move(rows), kRowsName), attribute(problem, "X"));
  });
  module.def("fit_linear", [](py::handle problem, py::handle settings, py::handle execution) {
    const py::object rows = attribute(settings, "prepared");
    const auto fit = [own = rows.is_none() ? nullptr : as_prepared(rows)](const FitJob& job,
                                                                          const Execution& on) {
      return own ? own->fit({&job, 1}, on).front() : fit_linear(job.problem, job.settings, on);
    };
    const std::vector<RateLimits> limits = as_rate_limits(attribute(settings, "rate_limits"));
    const FitJob job{.problem = as_problem(problem),
                     .settings = as_linear_settings(settings, limits)};
    return list_of(without_gil(fit, job, as_execution(execution)));
  });
  module.def("prepared_fits", [](py::handle rows, const py::list& listed, py::handle execution) {
    std::vector<FitJob> jobs;
    for (const py::handle each : listed) {
      const auto job = each.cast<py::tuple>();
      jobs.push_back({.problem = as_problem(job[0]), .settings = as_linear_settings(job[1], {})});
    }
    return to_list(
        without_gil([own = as_prepared(rows)](const auto&... all) { return own->fit(all...); },
                    jobs, as_execution(execution)),
        list_of);
  });
  module.def("prepared_group_models", [](py::handle rows, const py::list& listed, double count,
                                         py::handle execution) {
    std::vector<GroupModelJob> jobs;
    for (const py::handle each : listed) {
      const auto job = each.cast<py::tuple>();
      jobs.push_back({.problem = as_problem(job[0]),
                      .sparse_model = as_optional_span<double>(job[1]),
                      .scored = as_span<Index>(job[2])});
    }
    return to_list(without_gil([own = as_prepared(rows)](
                                   const auto&... all) { return own->group_models(all...); },
                               jobs, count, as_execution(execution)),
                   list_of);
  });
  module.def("sparse_own_parts", [](py::handle problem, py::handle settings, py::handle execution) {
    const FitJob job{.problem = as_problem(problem), .settings = as_linear_settings(settings, {})};
    return to_array(without_gil([own = as_prepared(attribute(settings, "prepared"))](
                                    const auto&... all) { return own->own_parts(all...); },
                                job, as_execution(execution)));
  });
  module.def("prepared_copies", [](py::handle rows, py::handle execution) {
    return to_array(
        without_gil([own = as_prepared(rows)](const Execution& on) { return own->copies(on); },
                    as_execution(execution)));
  });
}

}  // namespace

void bind_linear(py::module_& module) {
  bind_rows_in_memory(module);
  module.def("fit_linear_in_blocks",
             [](py::handle cells, py::handle run, py::handle settings, py::handle execution) {
               return fields_of(without_gil(
                   fit_linear_in_blocks, as_problem(cells), as_pass_runner(run),
                   as_linear_settings(settings, as_rate_limits(attribute(settings, "rate_limits"))),
                   as_execution(execution)));
             });
  module.def("run_block_pass", [](py::handle block, py::handle strengths, py::handle program,
                                  py::handle state, py::handle execution) {
    const BlockOutput output = without_gil(
        run_block_pass, as_problem(block), as_optional_span<double>(strengths),
        as_span<double>(program), as_optional_span<double>(state), as_execution(execution));
    return tuple_of(to_array(output.sums.totals), to_array(output.sums.maxima),
                    to_array(output.state));
  });
  module.def("deal_folds", [](py::handle problem, bool has_features, py::handle execution) {
    return to_array(
        without_gil(folds_of, as_problem(problem), has_features, as_execution(execution)));
  });
  module.def("group_models_in_blocks",
             [](py::handle cells, py::handle run, double count, py::handle execution) {
               return to_list(without_gil(group_models_in_blocks, as_problem(cells),
                                          as_pass_runner(run), count, as_execution(execution)),
                              fields_of);
             });
  module.def("combine_scores", [](py::handle problem, py::handle limits, py::handle execution) {
    const std::vector<RateLimits> sets = as_rate_limits(limits);
    return to_array(without_gil(combine_scores, as_problem(problem),
                                std::span<const RateLimits>(sets), as_execution(execution)));
  });
  module.def("linear_scores", [](py::handle features, py::handle weights, double intercept,
                                 py::handle execution) {
    return to_array(without_gil(linear_scores, as_matrix(features), as_span<double>(weights),
                                intercept, as_execution(execution)));
  });
}

}  // namespace fairmargin::bindings
