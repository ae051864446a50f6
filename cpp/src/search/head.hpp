// All that the search knows of a kind of model. A model is each output's weights and then its
// intercept, one output after another.
#pragma once

#include <vector>

#include "search/best_so_far.hpp"

namespace fairmargin {

class Search;

/// An output with more weights than this has a diagonal metric.
constexpr Index kWidestFullMetric = 1000;

/// A smoothing is set by its *boundary mass*, the share of the costs that lies within a bandwidth
/// of the boundary. So it does not depend on the scores' scale.
struct Smoothing {
  double first_mass;
  double last_mass;
};

/// A model, with the bandwidth of its smoothing's first mass.
struct Start {
  Vector model;
  double bandwidth;
  Smoothing smoothing;
};

/// What a model's predictions come to.
struct Evaluation {
  Vector rates;
  double errors;  ///< as a share of `total_cost`
  double total_cost;
};

/// Of the smoothed predictions, with respect to the model.
struct Gradients {
  Vector downhill;  ///< of the smoothed errors' cost, times -2 bandwidths
  Matrix rates;     ///< a column for each
  /// What each rate gains if its rows' scores move by two bandwidths. No line holds further.
  Vector reach;
  // The step's metric keeps its last value of each of these that is left empty.
  std::vector<Matrix> scatters{};  ///< see StepMetric::factor
  Vector scaling{};                ///< see StepMetric::exclude
  Vector uncentred_scaling{};
};

class Head {
 public:
  struct Tuning {
    /// Narrow smoothing is nearest to the true errors. Wide smoothing finds a boundary far from the
    /// start's, but leans towards the commoner class.
    Smoothing narrow;
    Smoothing wide;
    int most_steps;       ///< of a descent
    double longest_step;  ///< in bandwidths, of the typical score near the boundary
    /// Whether the ridge draws the weights towards the start's, and not towards zero.
    bool is_anchored;
  };

  explicit Head(const Tuning& own) : tuning(own) {}
  Head(const Head&) = delete;
  Head& operator=(const Head&) = delete;
  virtual ~Head() = default;

  /// Of the model that the search starts from, which was fitted without bounds.
  [[nodiscard]] virtual Evaluation unconstrained() const = 0;

  /// Offers the models that need no descent.
  virtual void offer_first(BestSoFar& best) = 0;

  /// Where a descent from the unconstrained model begins.
  virtual Start start(Smoothing smoothing, BestSoFar& best) = 0;

  // A descent calls these in turn at each step.

  virtual void move_to(const Vector& model) = 0;

  /// The bandwidth that holds this boundary mass, by the latest scores that the head has made.
  [[nodiscard]] virtual double bandwidth_holding(double mass) const = 0;

  virtual Evaluation evaluate(double bandwidth, bool with_metric) = 0;

  /// Offers the model, with other intercepts too. Returns the fewest errors within the bounds that
  /// this descent has to beat, which are infinite if it knows of none.
  virtual double offer(int step, BestSoFar& best) = 0;

  /// The arguments are those of evaluate().
  virtual Gradients gradients(double bandwidth, bool with_metric) = 0;

  /// Called after each descent.
  virtual void polish(BestSoFar& /*best*/) {}

  /// Called last, for any descents from other starts.
  virtual void restart(Search& /*search*/) {}

  const Tuning tuning;
};

}  // namespace fairmargin
