#pragma once

#include <cstdint>

// How work is cut up for threads.
namespace reprise::cpu {

struct Range {
  int begin;
  int end;
};

// Part `part` of `parts` nearly equal ones.
constexpr Range partOf(int count, int part, int parts) {
  return {static_cast<int>(int64_t{count} * part / parts), static_cast<int>(int64_t{count} * (part + 1) / parts)};
}

inline constexpr int kTaperRounds = 4;

// Task `task` of kTaperRounds for each thread. The first round covers half, which a core of a third of the others'
// speed still finishes in time. The rounds after it halve, so that the fast cores end close together.
constexpr Range taperedPartOf(int count, int task, int threads) {
  const int round = task / threads;
  const int begin = count - (count >> round);
  const int end = round + 1 == kTaperRounds ? count : count - (count >> (round + 1));
  const Range part = partOf(end - begin, task % threads, threads);
  return {begin + part.begin, begin + part.end};
}

}  // namespace reprise::cpu
