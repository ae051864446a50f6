#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "fairmargin/execution.hpp"

namespace fairmargin {

/// The threads of one call into the library, and its link to the caller's interrupt check.
///
/// Threads start at the first loop with more than one task and are joined by the destructor. None
/// outlives the call, so a process can fork between calls, which OpenMP's pool does not survive.
/// Any thread may take any task: for results that don't depend on the thread count, write each
/// task's output to a place of its own and combine them in task order.
class Team {
 public:
  explicit Team(Execution execution);
  ~Team();
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  [[nodiscard]] int size() const { return execution_.threads; }
  [[nodiscard]] InstructionSet instruction_set() const { return execution_.instruction_set; }

  /// Runs the interrupt check if it is due. For the calling thread only.
  void poll();

  /// The same from within a long task, on whichever thread.
  void poll(int worker);

  /// Calls body(task, worker) for each task in [0, tasks), with worker in [0, size()). The first
  /// exception cancels the tasks not yet begun and is rethrown here. Loops do not nest.
  template <class Body>
  void for_each(Index tasks, const Body& body) {
    run(tasks, &body, [](const void* erased, Index task, int worker) {
      (*static_cast<const Body*>(erased))(task, worker);
    });
  }

  /// Calls body(begin, end, worker) for consecutive ranges of length `chunk` that cover [0, count).
  template <class Body>
  void for_chunks(Index count, Index chunk, const Body& body) {
    for_each(chunk_count(count, chunk), [&](Index task, int worker) {
      body(task * chunk, std::min(count, (task + 1) * chunk), worker);
    });
  }

  /// Calls body(job, team) for each job, side by side, on teams that share these threads. It suits
  /// jobs whose own loops are too short to keep several threads busy.
  void for_each_job(Index jobs, const std::function<void(Index, Team&)>& body);

  static Index chunk_count(Index count, Index chunk) { return (count + chunk - 1) / chunk; }

 private:
  using Clock = std::chrono::steady_clock;
  using Invoke = void (*)(const void*, Index, int);

  void run(Index tasks, const void* body, Invoke invoke);
  void start_workers(Index wanted);
  void serve(int worker);
  bool run_one_task(int worker);
  void keep_first_failure();

  Execution execution_;
  Clock::time_point next_poll_;
  std::vector<std::thread> workers_;

  // The current loop. A worker reads these only while it holds a claimed task.
  const void* body_ = nullptr;
  Invoke invoke_ = nullptr;
  Index tasks_ = 0;
  std::exception_ptr failure_;

  std::atomic<Index> ready_{0};  ///< workers that have started
  std::atomic<Index> unclaimed_{0};
  std::atomic<Index> unfinished_{0};
  std::atomic<bool> failed_{false};
  std::atomic<bool> stopping_{false};
  std::mutex mutex_;
  std::condition_variable wake_;
};

}  // namespace fairmargin
