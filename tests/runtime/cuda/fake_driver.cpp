#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <sstream>
#include <sys/mman.h>
#include <unistd.h>

#include "inlay/tests/runtime/cuda/fake_machine.h"

using namespace inlay::test;

namespace {

struct ContextStack {
  std::array<int*, 8> contexts;
  size_t depth;
};
thread_local ContextStack stack;

Module& module_of(Handle handle) { return *static_cast<Module*>(handle); }

Handle current_context() { return stack.depth == 0 ? nullptr : stack.contexts.at(stack.depth - 1); }

int owner_of(Pointer address) {
  return std::prev(machine().allocations.upper_bound(address))->second.gpu;
}

// Null outside every allocation.
const std::pair<const uint64_t, FakeAllocation>* allocation_at(Pointer address) {
  const auto next = machine().allocations.upper_bound(address);
  if (next == machine().allocations.begin()) return nullptr;
  const auto& found = *std::prev(next);
  return address - found.first < found.second.bytes ? &found : nullptr;
}

void* host(Pointer address) { return reinterpret_cast<void*>(address); }

size_t free_bytes() {
  size_t bytes = fake_driver().gpus.at(some_gpu()).memory_bytes;
  for (const auto& [address, allocation] : machine().allocations) {
    if (allocation.gpu == some_gpu()) bytes -= allocation.bytes;
  }
  return bytes;
}

void finish(Stream& stream) {
  for (const auto& function : std::exchange(stream.host_functions, {})) function();
  stream.busy = false;
}

void wait_for_gpu() {
  for (Stream* stream : machine().streams) {
    if (stream->gpu != fake_current_gpu()) continue;
    fake_driver().stalls += stream->busy ? 1 : 0;
    finish(*stream);
  }
}

unsigned attribute_of(const LaunchConfig& config, LaunchAttributeId id, unsigned otherwise) {
  for (unsigned index = 0; index < config.attribute_count; ++index) {
    if (config.attributes[index].id == id) return config.attributes[index].value[0];
  }
  return otherwise;
}

unsigned cluster_size_of(const LaunchConfig& config) {
  return attribute_of(config, LaunchAttributeId::cluster_dimension, 1);
}

}  // namespace

namespace inlay::test {

FakeDriver& fake_driver() { return machine().controls; }

const std::map<uint64_t, FakeAllocation>& fake_allocations() { return machine().allocations; }

int fake_current_gpu() { return stack.depth == 0 ? -1 : *stack.contexts.at(stack.depth - 1); }

void fake_reuse_stream_handle(Handle stream) { stream_of(stream).id = next_stream_id(); }

std::string fake_ptx(const std::vector<size_t>& parameter_bytes) {
  std::string text = ".version 8.7\n";
  for (const size_t bytes : parameter_bytes) text += std::to_string(bytes) + " ";
  return text;
}

}  // namespace inlay::test

// Start-up and devices.

Result cuInit(unsigned) {
  return act(__func__, no_context, [] {});
}

Result cuDriverGetVersion(int* version) {
  return act(__func__, no_context, [&] { *version = fake_driver().version; });
}

Result cuGetErrorName(Result result, const char** name) {
  *name = result == Result::no_device ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_FAKE";
  return Result::success;
}

Result cuGetErrorString(Result, const char** text) {
  *text = "the double refused";
  return Result::success;
}

Result cuDeviceGetCount(int* count) {
  return act(__func__, no_context, [&] { *count = 2; });
}

Result cuDeviceGet(int* device, int ordinal) {
  return act(__func__, no_context, [&] { *device = ordinal; });
}

Result cuDeviceGetName(char* name, int size, int device) {
  return act(__func__, no_context, [&] { fake_driver().gpus.at(device).name.copy(name, size); });
}

Result cuDeviceGetAttribute(int* value, DeviceAttribute attribute, int device) {
  const FakeGpu& gpu = fake_driver().gpus.at(device);
  const std::map<DeviceAttribute, int> values{
      {DeviceAttribute::sm_count, gpu.sm_count},
      {DeviceAttribute::clock_kilohertz, 1'980'000},
      {DeviceAttribute::l2_bytes, 50 << 20},
      {DeviceAttribute::capability_major, gpu.capability.first},
      {DeviceAttribute::capability_minor, gpu.capability.second},
      {DeviceAttribute::max_shared_bytes, 232448}};
  return act(__func__, no_context, [&] { *value = values.at(attribute); });
}

Result cuDeviceCanAccessPeer(int* possible, int device, int) {
  return act(__func__, no_context, [&] { *possible = fake_driver().gpus.at(device).reaches_peer; });
}

Result cuDeviceGetP2PAttribute(int* value, PeerAttribute, int device, int) {
  return act(__func__, no_context,
             [&] { *value = fake_driver().gpus.at(device).has_peer_atomics; });
}

Result cuDeviceGetUuid_v2(Uuid* uuid, int device) {
  return act(__func__, no_context, [&] { uuid->fill(static_cast<char>(device)); });
}

// Contexts.

Result cuDevicePrimaryCtxRetain(Handle* context, int device) {
  return act(__func__, no_context, [&] { *context = &machine().contexts.at(device); });
}

Result cuCtxGetCurrent(Handle* context) {
  return act(__func__, no_context, [&] { *context = current_context(); });
}

Result cuCtxGetDevice(int* device) {
  return act(__func__, some_gpu(), [&] { *device = fake_current_gpu(); });
}

Result cuCtxGetId(Handle context, unsigned long long* id) {
  return act(__func__, no_context, [&] { *id = reinterpret_cast<uintptr_t>(context); });
}

Result cuCtxGetDevResource(Handle context, SmResource* sms, ResourceKind) {
  const auto& green = fake_driver().green_contexts;
  const int all = fake_driver().gpus.at(*static_cast<int*>(context)).sm_count;
  return act(__func__, no_context,
             [&] { sms->count = green.contains(context) ? green.at(context) : all; });
}

Result cuCtxPushCurrent_v2(Handle context) {
  return act(__func__, no_context,
             [&] { stack.contexts.at(stack.depth++) = static_cast<int*>(context); });
}

Result cuCtxPopCurrent_v2(Handle* context) {
  return act(__func__, some_gpu(), [&] { *context = stack.contexts.at(--stack.depth); });
}

Result cuCtxSynchronize() { return act(__func__, some_gpu(), wait_for_gpu); }

Result cuCtxEnablePeerAccess(Handle peer, unsigned) {
  return call(__func__, some_gpu(), [&] {
    const bool added =
        fake_driver().peer_access.emplace(some_gpu(), *static_cast<int*>(peer)).second;
    return added ? Result::success : Result::peer_access_already_enabled;
  });
}

// Memory.

Result cuMemGetInfo_v2(size_t* available, size_t* total) {
  return act(__func__, some_gpu(), [&] {
    *available = free_bytes();
    *total = fake_driver().gpus.at(some_gpu()).memory_bytes;
  });
}

// A pool is a pointer to the GPU that alone has access to it.
Result cuPointerGetAttribute(void* value, PointerAttribute attribute, Pointer address) {
  return call(__func__, some_gpu(), [&] {
    const auto* found = allocation_at(address);
    if (attribute == PointerAttribute::memory_pool) {
      const bool is_pooled = found != nullptr && fake_driver().pooled.contains(found->first);
      *static_cast<const int**>(value) = is_pooled ? &found->second.gpu : nullptr;
    }
    return found != nullptr || !fake_driver().checks_pointers ? Result::success
                                                              : Result::invalid_value;
  });
}

Result cuMemPoolGetAccess(Protection* access, Handle pool, MemoryLocation* location) {
  return act(__func__, no_context, [&] {
    *access =
        *static_cast<int*>(pool) == location->device ? Protection::read_write : Protection::none;
  });
}

Result cuMemGetAddressRange_v2(Pointer* start, size_t* bytes, Pointer address) {
  return call(__func__, some_gpu(), [&] {
    const auto* found = allocation_at(address);
    if (found == nullptr) return Result::invalid_value;
    *start = found->first;
    *bytes = found->second.bytes;
    return Result::success;
  });
}

// Only the driver's own handles are asked for, to be released at once.
Result cuMemRetainAllocationHandle(MemoryHandle* handle, void* address) {
  return call(__func__, no_context, [&] {
    const auto* found = allocation_at(reinterpret_cast<Pointer>(address));
    if (found == nullptr || !found->second.is_mapping) return Result::invalid_value;
    *handle = memfd_create("retained", 0);
    return Result::success;
  });
}

Result cuMemHostRegister_v2(void*, size_t, unsigned) {
  return act(__func__, some_gpu(), [] {});
}

Result cuMemHostGetDevicePointer_v2(Pointer* address, void* memory, unsigned) {
  return act(__func__, some_gpu(), [&] { *address = reinterpret_cast<Pointer>(memory); });
}

Result cuMemAlloc_v2(Pointer* address, size_t bytes) {
  return call(__func__, some_gpu(), [&] {
    if (bytes == 0) return Result::invalid_value;
    if (bytes > free_bytes()) return Result::out_of_memory;
    void* memory = std::aligned_alloc(256, (bytes + 255) / 256 * 256);
    *address = reinterpret_cast<Pointer>(std::memset(memory, 0xCD, bytes));
    machine().allocations[*address] = {some_gpu(), bytes};
    return Result::success;
  });
}

Result cuMemFree_v2(Pointer address) {
  return act(__func__, owner_of(address), [&] {
    wait_for_gpu();
    machine().allocations.erase(address);
    std::free(host(address));
  });
}

Result cuMemcpyHtoD_v2(Pointer to, const void* from, size_t bytes) {
  return act(__func__, owner_of(to), [&] { std::memcpy(host(to), from, bytes); });
}

Result cuMemcpyDtoH_v2(void* to, Pointer from, size_t bytes) {
  return act(__func__, owner_of(from), [&] { std::memcpy(to, host(from), bytes); });
}

Result cuMemsetD8_v2(Pointer to, unsigned char value, size_t bytes) {
  return act(__func__, owner_of(to), [&] { std::memset(host(to), value, bytes); });
}

Result cuMemcpyDtoHAsync_v2(void* to, Pointer from, size_t bytes, Handle stream) {
  return act(__func__, stream_of(stream).gpu, [&] { std::memcpy(to, host(from), bytes); });
}

Result cuMemcpyDtoDAsync_v2(Pointer to, Pointer from, size_t bytes, Handle stream) {
  return act(__func__, stream_of(stream).gpu, [&] { std::memmove(host(to), host(from), bytes); });
}

Result cuMemsetD8Async(Pointer to, unsigned char value, size_t bytes, Handle stream) {
  return act(__func__, stream_of(stream).gpu, [&] { std::memset(host(to), value, bytes); });
}

Result cuStreamWriteValue32_v2(Handle stream, Pointer to, uint32_t value, unsigned) {
  return act(__func__, stream_of(stream).gpu, [&] { std::memcpy(host(to), &value, sizeof value); });
}

Result cuMemHostAlloc(void** memory, size_t bytes, unsigned) {
  return act(__func__, some_gpu(), [&] { *memory = std::malloc(bytes); });
}

Result cuMemFreeHost(void* memory) {
  return act(__func__, some_gpu(), [&] { std::free(memory); });
}

// Shareable memory is a file in memory, and its handle an open file.

Result cuMemGetAllocationGranularity(size_t* bytes, const MemoryProperties*, Granularity) {
  return act(__func__, no_context, [&] { *bytes = 64 << 10; });
}

Result cuMemCreate(MemoryHandle* handle, size_t bytes, const MemoryProperties* properties,
                   unsigned long long) {
  return call(__func__, properties->location.device, [&] {
    if (bytes > free_bytes()) return Result::out_of_memory;
    // The memory is taken while any process maps it, and until then the file cannot be sealed.
    std::erase_if(machine().shareable, [](const auto& entry) {
      return fcntl(entry.first, F_ADD_SEALS, F_SEAL_WRITE) == 0 && close(entry.first) == 0;
    });
    size_t taken = bytes;
    for (const auto& [file, size] : machine().shareable) taken += size;
    if (taken > fake_driver().gpus.at(some_gpu()).memory_bytes) return Result::out_of_memory;
    const int file = memfd_create("shareable", MFD_ALLOW_SEALING);
    machine().shareable[dup(file)] = bytes;
    *handle = file;
    return ftruncate(file, static_cast<off_t>(bytes)) == 0 ? Result::success
                                                           : Result::invalid_value;
  });
}

Result cuMemRelease(MemoryHandle handle) {
  return act(__func__, no_context, [&] { close(static_cast<int>(handle)); });
}

Result cuMemExportToShareableHandle(void* file, MemoryHandle handle, ShareableKind,
                                    unsigned long long) {
  return act(__func__, no_context,
             [&] { *static_cast<int*>(file) = dup(static_cast<int>(handle)); });
}

Result cuMemImportFromShareableHandle(MemoryHandle* handle, void* file, ShareableKind) {
  return act(__func__, some_gpu(),
             [&] { *handle = dup(static_cast<int>(reinterpret_cast<intptr_t>(file))); });
}

Result cuMemAddressReserve(Pointer* address, size_t bytes, size_t, Pointer, unsigned long long) {
  return act(__func__, no_context, [&] {
    *address = reinterpret_cast<Pointer>(
        mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  });
}

Result cuMemAddressFree(Pointer address, size_t bytes) {
  return act(__func__, no_context, [&] { munmap(host(address), bytes); });
}

Result cuMemMap(Pointer address, size_t bytes, size_t, MemoryHandle handle, unsigned long long) {
  return call(__func__, some_gpu(), [&] {
    machine().allocations[address] = {some_gpu(), bytes, /*is_mapping=*/true};
    const void* mapped =
        mmap(host(address), bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, static_cast<int>(handle), 0);
    return mapped == MAP_FAILED ? Result::invalid_value : Result::success;
  });
}

Result cuMemUnmap(Pointer address, size_t) {
  return act(__func__, some_gpu(), [&] {
    wait_for_gpu();
    machine().allocations.erase(address);
  });
}

Result cuMemSetAccess(Pointer address, size_t bytes, const MemoryAccess* access, size_t) {
  return act(__func__, access->location.device,
             [&] { mprotect(host(address), bytes, PROT_READ | PROT_WRITE); });
}

// Streams and events.

Result cuStreamCreate(Handle* stream, unsigned flags) {
  if (flags != stream_non_blocking) return Result::invalid_value;
  return act(__func__, some_gpu(), [&] {
    *stream = *machine().streams.insert(new Stream{some_gpu(), current_context()}).first;
  });
}

Result cuStreamDestroy_v2(Handle stream) {
  return act(__func__, stream_of(stream).gpu, [&] {
    machine().streams.erase(&stream_of(stream));
    delete &stream_of(stream);
  });
}

Result cuStreamGetCtx(Handle stream, Handle* context) {
  Handle own = stream_of(stream).context;
  return act(__func__, no_context, [&] { *context = own != nullptr ? own : current_context(); });
}

Result cuStreamGetId(Handle stream, unsigned long long* id) {
  return act(__func__, stream_of(stream).gpu, [&] {
    stream_of(stream).capture.reset();  // As on a GPU, this ruins a capture.
    *id = stream_of(stream).id;
  });
}

Result cuStreamWaitValue64_v2(Handle stream, Pointer counter, uint64_t value, unsigned) {
  return act(__func__, stream_of(stream).gpu,
             [&] { fake_driver().value_waits.push_back({stream, counter, value}); });
}

Result cuStreamQuery(Handle stream) {
  return call(__func__, stream_of(stream).gpu, [&] {
    stream_of(stream).capture.reset();  // As on a GPU, a query ruins a capture.
    return stream_of(stream).busy ? Result::not_ready : Result::success;
  });
}

Result cuStreamSynchronize(Handle stream) {
  if (stream == nullptr) return act(__func__, some_gpu(), [] {});
  return act(__func__, stream_of(stream).gpu, [&] { finish(stream_of(stream)); });
}

Result cuLaunchHostFunc(Handle stream, void (*function)(void*), void* data) {
  return act(__func__, stream_of(stream).gpu,
             [&] { stream_of(stream).host_functions.emplace_back([=] { function(data); }); });
}

Result cuEventCreate(Handle* event, unsigned) {
  return act(__func__, some_gpu(), [&] { *event = new double(0); });
}

Result cuEventDestroy_v2(Handle event) {
  return act(__func__, no_context, [&] { delete static_cast<double*>(event); });
}

Result cuEventQuery(Handle) {
  return act(__func__, no_context, [] {});
}

Result cuEventRecord(Handle event, Handle stream) {
  return act(__func__, stream_of(stream).gpu,
             [&] { *static_cast<double*>(event) = stream_of(stream).clock_us; });
}

Result cuStreamWaitEvent(Handle stream, Handle event, unsigned) {
  double& clock = stream_of(stream).clock_us;
  return act(__func__, stream_of(stream).gpu,
             [&] { clock = std::max(clock, *static_cast<double*>(event)); });
}

Result cuEventElapsedTime(float* milliseconds, Handle start, Handle stop) {
  const double microseconds = *static_cast<double*>(stop) - *static_cast<double*>(start);
  return act(__func__, some_gpu(), [&] { *milliseconds = static_cast<float>(microseconds / 1e3); });
}

// Kernels.

Result cuModuleLoadDataEx(Handle* handle, const void* image, unsigned count, JitOption* options,
                          void** values) {
  for (unsigned index = 0; index < count; ++index) {
    const bool fails = fake_driver().failures.contains(__func__);
    if (options[index] == JitOption::line_info)
      fake_driver().keeps_lines = values[index] != nullptr;
    if (options[index] == (fails ? JitOption::error_log : JitOption::info_log)) {
      std::snprintf(static_cast<char*>(values[index]), 32, fails ? "line 7: bad" : "0 spills");
    }
  }
  const bool is_binary = std::strncmp(static_cast<const char*>(image), "binary", 6) == 0;
  const bool is_real_binary = std::strncmp(static_cast<const char*>(image), "\177ELF", 4) == 0;
  if (is_real_binary || (is_binary && !fake_driver().takes_binaries)) return Result::invalid_value;
  return act(__func__, some_gpu(), [&] {
    fake_driver().binaries_loaded += is_binary ? 1 : 0;
    auto* module = new Module{some_gpu()};
    std::istringstream text(std::strchr(static_cast<const char*>(image), '\n'));
    for (size_t bytes = 0; text >> bytes;) module->parameter_bytes.push_back(bytes);
    // Of real PTX, it knows only parameters of 8 bytes.
    for (std::string word; text.clear(), text >> word;) {
      if (word.ends_with(".param")) module->parameter_bytes.push_back(8);
    }
    *handle = module;
  });
}

Result cuModuleUnload(Handle module) {
  return act(__func__, module_of(module).gpu, [&] {
    wait_for_gpu();
    delete &module_of(module);
  });
}

Result cuModuleGetFunction(Handle* function, Handle module, const char*) {
  return act(__func__, module_of(module).gpu, [&] { *function = module; });
}

Result cuFuncLoad(Handle function) {
  return act(__func__, module_of(function).gpu, [&] { module_of(function).loaded = true; });
}

Result cuFuncSetAttribute(Handle function, FunctionAttribute attribute, int value) {
  return act(__func__, module_of(function).gpu, [&] {
    if (attribute == FunctionAttribute::max_dynamic_shared_bytes) {
      module_of(function).shared_limit = value;
    }
  });
}

Result cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Handle function, int, size_t) {
  return act(__func__, module_of(function).gpu, [&] { *blocks = 1; });
}

// As on a GPU, some SMs are left over in each group that clusters cannot straddle.
Result cuOccupancyMaxActiveClusters(int* clusters, Handle function, const LaunchConfig* config) {
  const int groups = fake_driver().gpus.at(some_gpu()).sm_count / 22;
  return act(__func__, module_of(function).gpu,
             [&] { *clusters = groups * static_cast<int>(22 / cluster_size_of(*config)); });
}

Result cuLaunchKernelEx(const LaunchConfig* config, Handle function, void** parameters, void**) {
  const Module& module = module_of(function);
  Stream& stream = stream_of(config->stream);
  return call(__func__, stream.gpu, [&] {
    if (module.gpu != stream.gpu || config->shared_bytes > module.shared_limit ||
        config->grid[0] == 0) {
      return Result::invalid_value;
    }
    if (!module.loaded) wait_for_gpu();
    FakeLaunch launch{stream.gpu, config->grid[0], config->block[0], cluster_size_of(*config),
                      config->shared_bytes};
    launch.overlaps = attribute_of(*config, LaunchAttributeId::programmatic_serialization, 0) != 0;
    for (const size_t bytes : module.parameter_bytes) {
      const auto* first = static_cast<const std::byte*>(*parameters++);
      launch.parameters.emplace_back(first, first + bytes);
    }
    enqueue(stream, launch);
    return Result::success;
  });
}

Result cuTensorMapEncodeTiled(void* map, MapType type, uint32_t rank, void* base,
                              const uint64_t* sizes, const uint64_t* byte_strides,
                              const uint32_t* box, const uint32_t*, MapInterleave,
                              MapSwizzle swizzle, MapPromotion, MapFill) {
  return act(__func__, some_gpu(), [&] {
    FakeTensorMap encoded{
        .base = reinterpret_cast<uint64_t>(base), .type = type, .swizzle = swizzle};
    std::copy_n(sizes, rank, encoded.sizes.begin());
    std::copy_n(byte_strides, rank - 1, encoded.byte_strides.begin());
    std::copy_n(box, rank, encoded.box.begin());
    std::memcpy(map, &encoded, sizeof encoded);
  });
}

Result cuTensorMapReplaceAddress(void* map, void* base) {
  static_assert(offsetof(FakeTensorMap, base) == 0);
  return act(__func__, some_gpu(),
             [&] { std::memcpy(map, static_cast<void*>(&base), sizeof base); });
}
