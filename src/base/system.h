#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

namespace reprise {

// The value of an environment variable, or "" where it is unset.
std::string environment(const char* name);

// XDG_CACHE_HOME, else ~/.cache; empty where there is no home.
std::filesystem::path userCacheFolder();

// The cores that this process may keep busy: its affinity, without second hyperthreads, within its cgroup's quota.
int usableCores();

// Whether this process may run on both big and little cores.
bool coresDiffer();

// The memory that this process could still take, within its cgroup's limit.
uint64_t availableMemory();

uint64_t residentBytes();
uint64_t peakResidentBytes();
size_t systemPageBytes();
std::string processorName();
// Names the C library's release, since its sines and exponentials may round otherwise in the next.
std::string mathLibraryVersion();

uint64_t freshSeed();

// Hands freed heap memory back to the system. Loading leaves much of it behind.
void trimHeap();

// From now on, the calling thread waits for its turn when it is woken, and does not push a running thread aside.
void wakeWithoutPreempting();

struct CpuFeatures {
  bool avx2 = false;  // with FMA and F16C
  bool avxVnni = false;
  bool avx512Vnni = false;  // with F, BW, DQ and VL
  bool neonDotprod = false;
  bool neonI8mm = false;
};
CpuFeatures cpuFeatures();

}  // namespace reprise
