// A portable sleep with sub-millisecond resolution.
#pragma once

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>
#endif

#include <chrono>
#include <thread>

namespace cusvm {

inline void sleep_for(std::chrono::microseconds duration) {
#ifdef _WIN32
  // A plain sleep lasts until the next system tick, up to 16 ms, and the thread pool's destructor
  // waits for sleeping workers.
  if (const HANDLE timer = CreateWaitableTimerExW(
          nullptr, nullptr, CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, TIMER_ALL_ACCESS)) {
    const LARGE_INTEGER due_time{.QuadPart = -10 * duration.count()};  // in units of 100 ns
    if (SetWaitableTimer(timer, &due_time, 0, nullptr, nullptr, FALSE)) {
      WaitForSingleObject(timer, INFINITE);
    }
    CloseHandle(timer);
    return;
  }
#endif
  std::this_thread::sleep_for(duration);
}

}  // namespace cusvm
