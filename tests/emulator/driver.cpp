// Stands in for NVIDIA's driver, with the calls that src/gpu makes through cudarc. Every call is done when it returns.
//
// Variables make it another kind of machine:
//   EMULATOR_CARDS=N        there are N cards
//   EMULATOR_FAIL=CALL:N    card 0 fails from its Nth `launch` or `allocate` on, as after a fault in a kernel
//   EMULATOR_LOG=FILE       with EMULATOR_FAIL, gets a line for each such call: `done`, or `failed` from the Nth on
//   EMULATOR_STUB=1         it is the toolkit's stub
//   EMULATOR_VERSION=N      the driver is of this CUDA version, such as 11080
//   EMULATOR_DISPLAY=1      the cards have displays, and a watchdog fails a launch that takes over two seconds
//   EMULATOR_STEP_NANOSECONDS=N   what a kernel's step takes on the cards' clock; see `steps` in device.h
//   EMULATOR_INTEGRATED=1   their memory is the host's
#include <sys/mman.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>

#include "device.h"

#define CALL extern "C" __attribute__((visibility("default"))) int

namespace {

enum Status { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, STUB_LIBRARY = 34, NOT_FOUND = 500, LAUNCH_FAILED = 719 };

constexpr size_t MEMORY = size_t(3) << 30, PAGE = 4096;

std::mutex allocating, launching;
// The size of each allocation, by its address.
std::map<char *, size_t> allocations;
size_t allocated;
// A context is the number of its card plus 1, since null means none.
thread_local size_t current_context;

std::map<std::string, emulator::Kernel> &kernels() {
  static std::map<std::string, emulator::Kernel> by_name;
  return by_name;
}

int setting(const char *name, int otherwise) { return std::getenv(name) ? std::atoi(std::getenv(name)) : otherwise; }

bool has_failed(const std::string &call) {
  static const std::string failure = std::getenv("EMULATOR_FAIL") ? std::getenv("EMULATOR_FAIL") : "";
  static std::atomic<int> calls;
  if (failure.empty() || current_context != 1) return false;
  static const int first_failure = std::atoi(failure.c_str() + failure.find(':') + 1);
  if (failure.rfind(call + ":", 0) != 0) return calls >= first_failure;
  bool fails = ++calls >= first_failure;
  static std::FILE *log = std::getenv("EMULATOR_LOG") ? std::fopen(std::getenv("EMULATOR_LOG"), "w") : nullptr;
  if (log) std::fputs(fails ? "failed\n" : "done\n", log), std::fflush(log);
  return fails;
}

// An allocation ends just before a page that cannot be touched, so that running past it is a crash.
size_t padded(size_t bytes) { return (bytes + 31) / 32 * 32; }
size_t mapped(size_t bytes) { return (bytes + PAGE - 1) / PAGE * PAGE + PAGE; }

bool is_allocated(char *address, size_t bytes) {
  std::lock_guard lock(allocating);
  auto after = allocations.upper_bound(address);
  return after != allocations.begin() && address + bytes <= std::prev(after)->first + std::prev(after)->second;
}

}  // namespace

bool emulator::add_kernel(const char *name, Kernel kernel) { return kernels().emplace(name, kernel).second; }

CALL cuInit(unsigned) {
  const char *visible = std::getenv("CUDA_VISIBLE_DEVICES");
  constexpr int NO_DEVICE = 100;
  return setting("EMULATOR_STUB", 0) ? STUB_LIBRARY : visible && !*visible ? NO_DEVICE : SUCCESS;
}
CALL cuDriverGetVersion(int *version) { return *version = setting("EMULATOR_VERSION", 12090), SUCCESS; }
CALL cuGetErrorName(int status, const char **name) {
  *name = status == LAUNCH_FAILED ? "CUDA_ERROR_LAUNCH_FAILED" : nullptr;
  return *name ? SUCCESS : INVALID_VALUE;
}

CALL cuDeviceGetCount(int *count) { return *count = setting("EMULATOR_CARDS", 1), SUCCESS; }
CALL cuDeviceGet(int *device, int number) { return *device = number, SUCCESS; }
CALL cuDeviceGetName(char *name, int room, int) { return std::snprintf(name, room, "emulator"), SUCCESS; }
CALL cuDeviceTotalMem_v2(size_t *bytes, int) { return *bytes = MEMORY, SUCCESS; }
CALL cuDeviceGetAttribute(int *value, unsigned attribute, int) {
  switch (attribute) {
    case 16: return *value = 1, SUCCESS;
    case 17: return *value = setting("EMULATOR_DISPLAY", 0), SUCCESS;
    case 18: return *value = setting("EMULATOR_INTEGRATED", 0), SUCCESS;
    case 75: return *value = 7, SUCCESS;
    case 76: return *value = 0, SUCCESS;
    case 115: return *value = 0, SUCCESS;
    default: return INVALID_VALUE;
  }
}

CALL cuDevicePrimaryCtxRetain(size_t *context, int device) { return *context = device + 1, SUCCESS; }
CALL cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }
CALL cuCtxSetCurrent(size_t context) { return current_context = context, SUCCESS; }
CALL cuCtxGetCurrent(size_t *context) { return *context = current_context, SUCCESS; }

// The kernels are those that were compiled into this library, whatever the image holds.
CALL cuModuleLoadData(void **module, const void *) { return *module = nullptr, SUCCESS; }
CALL cuModuleUnload(void *) { return SUCCESS; }
CALL cuModuleGetFunction(emulator::Kernel *function, void *, const char *name) {
  auto found = kernels().find(name);
  return found == kernels().end() ? NOT_FOUND : (*function = found->second, SUCCESS);
}

CALL cuMemGetInfo_v2(size_t *free, size_t *total) {
  std::lock_guard lock(allocating);
  return *free = MEMORY - allocated, *total = MEMORY, SUCCESS;
}

CALL cuMemAlloc_v2(char **address, size_t bytes) {
  if (has_failed("allocate")) return LAUNCH_FAILED;
  std::lock_guard lock(allocating);
  if (bytes > MEMORY - allocated) return OUT_OF_MEMORY;
  void *start = mmap(nullptr, mapped(bytes), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return OUT_OF_MEMORY;
  char *guard = static_cast<char *>(start) + mapped(bytes) - PAGE;
  mprotect(guard, PAGE, PROT_NONE);
  *address = guard - padded(bytes);
  // Fresh device memory is not zero. Only its start is spoilt, since most of a large buffer is never used.
  std::memset(*address, 0xa5, min(bytes, size_t(1) << 18));
  allocations[*address] = bytes;
  allocated += bytes;
  return SUCCESS;
}

CALL cuMemFree_v2(char *address) {
  std::lock_guard lock(allocating);
  size_t bytes = allocations.extract(address).mapped();
  allocated -= bytes;
  munmap(address + padded(bytes) + PAGE - mapped(bytes), mapped(bytes));
  return SUCCESS;
}

CALL cuMemHostAlloc(void **address, size_t bytes, unsigned) { return posix_memalign(address, PAGE, bytes) ? OUT_OF_MEMORY : SUCCESS; }
CALL cuMemFreeHost(void *address) { return std::free(address), SUCCESS; }
CALL cuMemHostRegister_v2(void *, size_t, unsigned) { return SUCCESS; }
CALL cuMemHostGetDevicePointer_v2(void **device, void *host, unsigned) { return *device = host, SUCCESS; }
CALL cuMemHostUnregister(void *) { return SUCCESS; }

CALL cuStreamCreateWithPriority(void **stream, unsigned, int) { return *stream = nullptr, SUCCESS; }
CALL cuStreamSynchronize(void *) { return has_failed("wait") ? LAUNCH_FAILED : SUCCESS; }
CALL cuStreamWaitEvent(void *, void *, unsigned) { return SUCCESS; }
CALL cuStreamDestroy_v2(void *) { return SUCCESS; }
CALL cuEventCreate(void **event, unsigned) { return *event = nullptr, SUCCESS; }
CALL cuEventRecord(void *, void *) { return SUCCESS; }
CALL cuEventSynchronize(void *) { return has_failed("wait") ? LAUNCH_FAILED : SUCCESS; }
CALL cuEventDestroy_v2(void *) { return SUCCESS; }

CALL cuMemcpyHtoDAsync_v2(char *target, const void *source, size_t bytes, void *) {
  return is_allocated(target, bytes) ? (std::memcpy(target, source, bytes), SUCCESS) : INVALID_VALUE;
}
CALL cuMemcpyDtoHAsync_v2(void *target, char *source, size_t bytes, void *) {
  return is_allocated(source, bytes) ? (std::memcpy(target, source, bytes), SUCCESS) : INVALID_VALUE;
}
CALL cuMemcpyDtoDAsync_v2(char *target, char *source, size_t bytes, void *stream) {
  return is_allocated(source, bytes) ? cuMemcpyHtoDAsync_v2(target, source, bytes, stream) : INVALID_VALUE;
}
CALL cuMemsetD8Async(char *target, unsigned char value, size_t bytes, void *) {
  return is_allocated(target, bytes) ? (std::memset(target, value, bytes), SUCCESS) : INVALID_VALUE;
}

CALL cuLaunchKernel(emulator::Kernel kernel, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                    unsigned shared_bytes, void *, void **arguments, void **) {
  if (has_failed("launch")) return LAUNCH_FAILED;
  std::lock_guard lock(launching);
  unsigned long long start = nanoseconds();
  emulator::run(kernel, arguments, blocks, threads, shared_bytes);
  return setting("EMULATOR_DISPLAY", 0) && nanoseconds() - start > 2'000'000'000 ? LAUNCH_FAILED : SUCCESS;
}
