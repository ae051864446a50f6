#include "base/team.hpp"

#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "base/simd/dispatch.hpp"

namespace fairmargin {
namespace {

constexpr auto kPollInterval = std::chrono::milliseconds(50);
// Solvers alternate parallel loops with serial steps shorter than this; waking a sleeping thread
// for each loop would cost as much as a small loop.
constexpr auto kSpinTime = std::chrono::milliseconds(2);
constexpr int kMostThreads = 1024;

/// Waits a moment, and lets another thread run if the cores are oversubscribed.
template <class Condition>
void pause_unless(const Condition& done) {
  for (int spin = 0; spin < 4096; ++spin) {
    if (done()) return;
  }
  std::this_thread::yield();
}

/// The C++ runtime allocates a thread's exception state on first use, and aborts if it cannot. So
/// this uses it while there is room, and not first to throw std::bad_alloc. False if there is none.
bool prepare_to_throw() {
  // NOLINTBEGIN(cppcoreguidelines-no-malloc): a nothrow new may throw and catch inside
  void* volatile room = std::malloc(std::size_t{1} << 16U);
  if (room == nullptr) return false;
  std::free(room);
  // NOLINTEND(cppcoreguidelines-no-malloc)
  [[maybe_unused]] const volatile int in_flight = std::uncaught_exceptions();
  return true;
}

}  // namespace

Team::Team(Execution execution)
    : execution_(std::move(execution)), next_poll_(Clock::now() + kPollInterval) {
  if (execution_.threads < 1) throw std::invalid_argument("At least one thread is needed.");
  execution_.threads = std::min(execution_.threads, kMostThreads);
  simd::require_supported(execution_.instruction_set);
  prepare_to_throw();
}

Team::~Team() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void Team::poll() {
  if (!execution_.check_interrupt || Clock::now() < next_poll_) return;
  execution_.check_interrupt();
  next_poll_ = Clock::now() + kPollInterval;
}

void Team::poll(int worker) {
  if (worker == 0) poll();
  // Only the first failure is rethrown, so this one just ends the task.
  if (failed_) throw std::runtime_error("Another task has failed.");
}

void Team::run(Index tasks, const void* body, Invoke invoke) {
  if (tasks <= 1 || size() == 1) {
    for (Index task = 0; task < tasks; ++task) {
      poll();
      invoke(body, task, 0);
    }
    return;
  }
  start_workers(std::min<Index>(size(), tasks) - 1);
  body_ = body;
  invoke_ = invoke;
  tasks_ = tasks;
  unfinished_ = tasks;
  {
    const std::scoped_lock lock(mutex_);
    unclaimed_ = tasks;
  }
  wake_.notify_all();
  while (run_one_task(0)) {
  }
  const auto finished = [this] { return unfinished_ == 0; };
  while (!finished()) {
    pause_unless(finished);
    try {
      if (!failed_) poll();  // Another thread's task may be long.
    } catch (...) {
      keep_first_failure();
    }
  }
  if (failed_.exchange(false)) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Team::keep_first_failure() {
  if (!failed_.exchange(true)) failure_ = std::current_exception();
}

void Team::for_each_job(Index jobs, const std::function<void(Index, Team&)>& body) {
  // Jobs that would leave threads idle come last, with several threads each.
  for (Index first = 0, count = 0; first < jobs; first += count) {
    const Index left = jobs - first;
    count = left < size() ? left : left - left % size();
    for_each(count, [&](Index job, int worker) {
      Team own({.threads = std::max(1, static_cast<int>(size() / count)),
                .instruction_set = instruction_set(),
                .check_interrupt = [this, worker] { poll(worker); }});
      body(first + job, own);
    });
  }
}

void Team::start_workers(Index wanted) {
  if (std::ssize(workers_) >= wanted) return;
  std::unique_lock lock(mutex_);
  while (std::ssize(workers_) < wanted) {
    try {
      workers_.emplace_back(&Team::serve, this, static_cast<int>(workers_.size()) + 1);
    } catch (const std::exception&) {
      break;  // The system has no more threads to give; those that exist take all the tasks.
    }
  }
  lock.unlock();
  const auto all_ready = [this] { return ready_ == std::ssize(workers_); };
  while (!all_ready()) pause_unless(all_ready);
}

void Team::serve(int worker) {
  {
    // One thread at a time, before any task runs, so that none takes the memory that was found.
    const std::scoped_lock lock(mutex_);
    const bool usable = prepare_to_throw();
    ++ready_;
    if (!usable) return;
  }
  const auto needed = [this] { return unclaimed_ > 0 || stopping_; };
  while (!stopping_) {
    while (run_one_task(worker)) {
    }
    const auto give_up = Clock::now() + kSpinTime;
    while (!needed() && Clock::now() < give_up) pause_unless(needed);
    if (!needed()) {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, needed);
    }
  }
}

bool Team::run_one_task(int worker) {
  Index left = unclaimed_;
  while (left > 0 && !unclaimed_.compare_exchange_weak(left, left - 1)) {
  }
  if (left == 0) return false;
  if (!failed_) {
    try {
      if (worker == 0) poll();
      invoke_(body_, tasks_ - left, worker);
    } catch (...) {
      keep_first_failure();
    }
  }
  --unfinished_;
  return true;
}

}  // namespace fairmargin
