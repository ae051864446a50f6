#include "base/team.hpp"

#include <gtest/gtest.h>

#include <numeric>
#include <stdexcept>

#include "samples.hpp"

namespace fairmargin {
namespace {

using samples::running_on;

/// The parameter is the number of threads; the largest oversubscribes most machines.
class TeamThreads : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Counts, TeamThreads, testing::Values(1, 2, 33));

TEST_P(TeamThreads, RunsEveryTaskOnceInEachOfManyLoops) {
  Team team(running_on(GetParam()));
  for (Index tasks = 0; tasks < 70; ++tasks) {
    std::vector<int> visits(tasks);
    // Unsynchronised, so that ThreadSanitizer sees it if two threads share a worker's number.
    std::vector<Index> by_worker(team.size());
    team.for_each(tasks, [&](Index task, int worker) {
      ++visits[task];
      by_worker.at(worker) += task;
    });
    EXPECT_EQ(std::ranges::count(visits, 1), tasks);
    EXPECT_EQ(std::reduce(by_worker.begin(), by_worker.end()), tasks * (tasks - 1) / 2);
  }
}

TEST_P(TeamThreads, ChunksCoverTheRange) {
  Team team(running_on(GetParam()));
  std::vector<Index> ends(4);
  team.for_chunks(23, 7, [&](Index begin, Index end, int /*worker*/) { ends.at(begin / 7) = end; });
  EXPECT_EQ(ends, (std::vector<Index>{7, 14, 21, 23}));
}

TEST_P(TeamThreads, RethrowsAndStaysUsable) {
  Team team(running_on(GetParam()));
  std::atomic<Index> begun = 0;
  const auto fail = [&](Index /*task*/, int /*worker*/) {
    ++begun;
    throw std::range_error("failed");
  };
  EXPECT_THROW(team.for_each(1000, fail), std::range_error);
  EXPECT_LE(begun, team.size());
  begun = 0;
  team.for_each(1000, [&](Index /*task*/, int /*worker*/) { ++begun; });
  EXPECT_EQ(begun, 1000);
}

TEST_P(TeamThreads, AnInterruptOnTheCallingThreadEndsTheLoop) {
  Execution execution = running_on(GetParam());
  execution.check_interrupt = [caller = std::this_thread::get_id()] {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    throw std::range_error("interrupted");
  };
  Team team(execution);
  const auto nap = [](Index /*task*/, int /*worker*/) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  };
  EXPECT_THROW(team.for_each(100'000, nap), std::range_error);
}

TEST_P(TeamThreads, JobsRunOnceEachOnAShareOfTheThreads) {
  Team team(running_on(GetParam()));
  std::vector<Index> sums(5);
  team.for_each_job(5, [&](Index job, Team& own) {
    EXPECT_LE(own.size(), team.size());
    std::atomic<Index> sum = 0;
    own.for_each(10, [&](Index task, int /*worker*/) { sum += job * task; });
    sums[job] += sum;
  });
  EXPECT_EQ(sums, (std::vector<Index>{0, 45, 90, 135, 180}));
}

// The calling thread's job ends once another has begun, which only the interrupt can end.
TEST(Team, AnInterruptReachesAnotherThreadsJob) {
  Execution execution = running_on(2);
  std::atomic<bool> has_begun = false;
  execution.check_interrupt = [&] {
    if (has_begun) throw std::range_error("interrupted");
  };
  Team team(execution);
  const auto job = [&, caller = std::this_thread::get_id()](Index /*job*/, Team& own) {
    while (std::this_thread::get_id() != caller) {
      has_begun = true;
      own.poll();
    }
    while (!has_begun) std::this_thread::yield();
  };
  EXPECT_THROW(team.for_each_job(2, job), std::range_error);
}

TEST(Team, NeedsAThread) {
  EXPECT_THROW(Team{running_on(0)}, std::invalid_argument);
}

}  // namespace
}  // namespace fairmargin
