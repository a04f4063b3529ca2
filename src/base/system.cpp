#include "base/system.h"

#include <fmt/core.h>
#include <malloc.h>
#include <sched.h>
#include <sys/auxv.h>
#include <unistd.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif
#ifdef __GLIBC__
#include <gnu/libc-version.h>
#endif

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <random>
#include <set>
#include <vector>

namespace reprise {
namespace {

namespace fs = std::filesystem;

// What follows `prefix` on the first line that starts with it.
std::string lineAfter(const fs::path& path, std::string_view prefix = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(prefix)) return line.substr(prefix.size());
  }
  return "";
}

std::optional<uint64_t> leadingNumber(const std::string& text) {
  char* end = nullptr;
  const int64_t value = std::strtoll(text.c_str(), &end, 10);
  if (end == text.c_str() || value < 0) return std::nullopt;
  return value;
}

uint64_t kibField(const fs::path& path, std::string_view key) {
  return leadingNumber(lineAfter(path, key)).value_or(0) * 1024;
}

// This process's cgroup and its ancestors, since each of them may set a limit.
std::vector<fs::path> cgroupFolders() {
  std::vector<fs::path> folders = {"/sys/fs/cgroup"};
  for (const fs::path& part : fs::path(lineAfter("/proc/self/cgroup", "0::/"))) {
    folders.push_back(folders.back() / part);
  }
  return folders;
}

// The sysfs folders of the processors that this process may run on.
std::vector<fs::path> allowedProcessors() {
  std::vector<fs::path> folders;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return folders;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) folders.emplace_back(fmt::format("/sys/devices/system/cpu/cpu{}", cpu));
  }
  return folders;
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

fs::path userCacheFolder() {
  if (std::string folder = environment("XDG_CACHE_HOME"); !folder.empty()) return folder;
  const std::string home = environment("HOME");
  return home.empty() ? fs::path() : fs::path(home) / ".cache";
}

int usableCores() {
  std::set<std::string> cores;
  for (const fs::path& processor : allowedProcessors()) {
    const std::string siblings = lineAfter(processor / "topology/thread_siblings_list");
    cores.insert(siblings.empty() ? processor.string() : siblings);
  }
  uint64_t count = cores.size();
  const auto applyQuota = [&](const std::string& quotaText, const std::string& periodText) {
    const auto quota = leadingNumber(quotaText);
    const uint64_t period = leadingNumber(periodText).value_or(0);
    if (quota && period > 0) count = std::min(count, *quota / period);
  };
  for (const fs::path& folder : cgroupFolders()) {
    const std::string line = lineAfter(folder / "cpu.max");
    applyQuota(line, line.substr(line.find(' ') + 1));
  }
  applyQuota(lineAfter("/sys/fs/cgroup/cpu/cpu.cfs_quota_us"), lineAfter("/sys/fs/cgroup/cpu/cpu.cfs_period_us"));
  return std::max(1, static_cast<int>(count));
}

bool coresDiffer() {
  const std::vector<fs::path> processors = allowedProcessors();
  // Not every kernel rates its cores. The clocks of cores of one kind lie within 15% of each other.
  return std::ranges::any_of(std::array{"cpu_capacity", "cpufreq/cpuinfo_max_freq"}, [&](const char* rating) {
    std::set<uint64_t> ratings;
    for (const fs::path& processor : processors) {
      if (const auto value = leadingNumber(lineAfter(processor / rating))) ratings.insert(*value);
    }
    return !ratings.empty() && *ratings.begin() * 100 < *ratings.rbegin() * 85;
  });
}

uint64_t availableMemory() {
  uint64_t available = kibField("/proc/meminfo", "MemAvailable:");
  if (available == 0) available = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * systemPageBytes();
  // Only anonymous memory counts against a limit here: the kernel reclaims the page cache by itself.
  const auto applyLimit = [&](const fs::path& limitFile, std::string_view usedKey) {
    const auto limit = leadingNumber(lineAfter(limitFile));
    if (!limit) return;
    const uint64_t used = leadingNumber(lineAfter(limitFile.parent_path() / "memory.stat", usedKey)).value_or(0);
    available = std::min(available, *limit - std::min(used, *limit));
  };
  for (const fs::path& folder : cgroupFolders()) applyLimit(folder / "memory.max", "anon ");
  applyLimit("/sys/fs/cgroup/memory/memory.limit_in_bytes", "total_rss ");
  return available;
}

uint64_t residentBytes() { return kibField("/proc/self/status", "VmRSS:"); }

uint64_t peakResidentBytes() { return kibField("/proc/self/status", "VmHWM:"); }

size_t systemPageBytes() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

std::string processorName() {
  const std::string name = lineAfter("/proc/cpuinfo", "model name\t: ");
  return name.empty() ? "unknown processor" : name;
}

std::string mathLibraryVersion() {
#ifdef __GLIBC__
  return fmt::format("glibc {}", gnu_get_libc_version());
#else
  return "libc";
#endif
}

uint64_t freshSeed() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

void trimHeap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void wakeWithoutPreempting() {
  // Another policy is the user's choice.
  const sched_param none{};
  if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &none);
}

CpuFeatures cpuFeatures() {
  CpuFeatures features;
#if defined(__x86_64__)
  // Every processor with AVX2 and FMA has F16C too.
  features.avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  // Asked directly, since not every compiler's built-in knows it.
  constexpr unsigned kAvxVnniBit = 1U << 4;
  unsigned flags = 0;
  unsigned unused = 0;
  features.avxVnni =
      features.avx2 && __get_cpuid_count(7, 1, &flags, &unused, &unused, &unused) != 0 && (flags & kAvxVnniBit) != 0;
  features.avx512Vnni = __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#elif defined(__aarch64__)
  features.neonDotprod = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  features.neonI8mm = features.neonDotprod && (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
#endif
  return features;
}

}  // namespace reprise
