// The part of the CUDA driver's interface that Inlay uses, declared here so that it builds without
// a toolkit. Where there is one, a test checks each of these against <cuda.h>.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace inlay::detail::cuda {

/// A context, module, function, stream, event or graph.
using Handle = void*;
using Pointer = unsigned long long;
using MemoryHandle = unsigned long long;
using Uuid = std::array<char, 16>;

enum class Result : int {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  deinitialized = 4,
  no_device = 100,
  invalid_context = 201,
  ecc_uncorrectable = 214,
  invalid_ptx = 218,
  nvlink_uncorrectable = 220,
  unsupported_ptx_version = 222,
  contained = 226,
  not_ready = 600,
  illegal_address = 700,
  launch_timeout = 702,
  peer_access_already_enabled = 704,
  assertion = 710,
  hardware_stack_error = 714,
  launch_failed = 719,
  mps_client_terminated = 810,
  external_device = 911,
};

enum class DeviceAttribute : int {
  clock_kilohertz = 13,
  sm_count = 16,
  l2_bytes = 38,
  capability_major = 75,
  capability_minor = 76,
  max_shared_bytes = 97,
};

enum class FunctionAttribute : int { max_dynamic_shared_bytes = 8, non_portable_clusters = 14 };

enum class JitOption : int {
  info_log = 3,
  info_log_bytes = 4,
  error_log = 5,
  error_log_bytes = 6,
  verbose = 12,
  line_info = 13,
};

enum class MapType : int {
  u8 = 0,
  u16 = 1,
  u32 = 2,
  i32 = 3,
  u64 = 4,
  i64 = 5,
  f16 = 6,
  f32 = 7,
  bf16 = 9
};
enum class MapInterleave : int { none = 0 };
enum class MapSwizzle : int { none = 0, bytes_32 = 1, bytes_64 = 2, bytes_128 = 3 };
enum class MapPromotion : int { bytes_128 = 2 };
enum class MapFill : int { zeros = 0 };
enum class CaptureMode : int { relaxed = 2 };
enum class CaptureStatus : int { none = 0, active = 1 };
enum class LaunchAttributeId : int { cluster_dimension = 4, programmatic_serialization = 6 };
enum class PeerAttribute : int { native_atomics = 3 };
enum class PointerAttribute : int { device_pointer = 3, memory_pool = 17 };
enum class MemoryType : int { pinned = 1 };
enum class ShareableKind : int { none, file_descriptor };
enum class LocationKind : int { device = 1 };
enum class Protection : int { none, read_write = 3 };
enum class Granularity : int { minimum = 0 };
enum class ResourceKind : int { none, sms };

inline constexpr unsigned stream_non_blocking = 1;
inline constexpr uintptr_t per_thread_stream = 2;
inline constexpr unsigned event_without_timing = 2;
inline constexpr unsigned host_memory_portable = 1;
inline constexpr unsigned host_memory_mapped = 2;
inline constexpr unsigned wait_for_at_least = 0;
inline constexpr unsigned user_object_no_sync = 1;
inline constexpr unsigned user_object_move = 1;
/// CUDA 12.0, of release 525: the first with sm_90a and tensor maps.
inline constexpr int oldest_driver_version = 12000;
/// CUDA 12.3: the first whose graphs have edges that let launches overlap.
inline constexpr int oldest_overlapping_version = 12030;

struct LaunchAttribute {
  LaunchAttributeId id;
  alignas(8) std::array<unsigned, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  Handle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct SmResource {
  ResourceKind kind;
  std::array<std::byte, 92> padding;
  unsigned count;
  std::array<std::byte, 44> unused;
};

struct MemoryLocation {
  LocationKind kind;
  int device;
};

struct MemoryProperties {
  MemoryType type;
  ShareableKind shared_as;
  MemoryLocation location;
  std::array<uint64_t, 2> unused{};
};

struct MemoryAccess {
  MemoryLocation location;
  Protection protection;
};

// X(our name, the driver's symbol, parameters). Each returns a Result.
// clang-format off
#define INLAY_CUDA_FUNCTIONS(X) \
  X(init, cuInit, (unsigned)) \
  X(get_version, cuDriverGetVersion, (int*)) \
  X(get_error_name, cuGetErrorName, (Result, const char**)) \
  X(get_error_text, cuGetErrorString, (Result, const char**)) \
  X(get_device_count, cuDeviceGetCount, (int*)) \
  X(get_device, cuDeviceGet, (int*, int)) \
  X(get_device_name, cuDeviceGetName, (char*, int, int)) \
  X(get_device_attribute, cuDeviceGetAttribute, (int*, DeviceAttribute, int)) \
  X(can_access_peer, cuDeviceCanAccessPeer, (int*, int, int)) \
  X(get_peer_attribute, cuDeviceGetP2PAttribute, (int*, PeerAttribute, int, int)) \
  X(get_uuid, cuDeviceGetUuid_v2, (Uuid*, int)) \
  X(retain_primary_context, cuDevicePrimaryCtxRetain, (Handle*, int)) \
  X(get_context, cuCtxGetCurrent, (Handle*)) \
  X(get_context_device, cuCtxGetDevice, (int*)) \
  X(get_context_id, cuCtxGetId, (Handle, unsigned long long*)) \
  X(push_context, cuCtxPushCurrent_v2, (Handle)) \
  X(pop_context, cuCtxPopCurrent_v2, (Handle*)) \
  X(synchronize_context, cuCtxSynchronize, ()) \
  X(enable_peer_access, cuCtxEnablePeerAccess, (Handle, unsigned)) \
  X(get_memory_info, cuMemGetInfo_v2, (size_t*, size_t*)) \
  X(get_pointer_attribute, cuPointerGetAttribute, (void*, PointerAttribute, Pointer)) \
  X(get_address_range, cuMemGetAddressRange_v2, (Pointer*, size_t*, Pointer)) \
  X(get_pool_access, cuMemPoolGetAccess, (Protection*, Handle, MemoryLocation*)) \
  X(retain_memory, cuMemRetainAllocationHandle, (MemoryHandle*, void*)) \
  X(register_host, cuMemHostRegister_v2, (void*, size_t, unsigned)) \
  X(get_mapped_address, cuMemHostGetDevicePointer_v2, (Pointer*, void*, unsigned)) \
  X(allocate, cuMemAlloc_v2, (Pointer*, size_t)) \
  X(free, cuMemFree_v2, (Pointer)) \
  X(allocate_host, cuMemHostAlloc, (void**, size_t, unsigned)) \
  X(free_host, cuMemFreeHost, (void*)) \
  X(get_granularity, cuMemGetAllocationGranularity, \
    (size_t*, const MemoryProperties*, Granularity)) \
  X(create_memory, cuMemCreate, \
    (MemoryHandle*, size_t, const MemoryProperties*, unsigned long long)) \
  X(release_memory, cuMemRelease, (MemoryHandle)) \
  X(export_memory, cuMemExportToShareableHandle, \
    (void*, MemoryHandle, ShareableKind, unsigned long long)) \
  X(import_memory, cuMemImportFromShareableHandle, (MemoryHandle*, void*, ShareableKind)) \
  X(reserve_addresses, cuMemAddressReserve, \
    (Pointer*, size_t, size_t, Pointer, unsigned long long)) \
  X(free_addresses, cuMemAddressFree, (Pointer, size_t)) \
  X(map_memory, cuMemMap, (Pointer, size_t, size_t, MemoryHandle, unsigned long long)) \
  X(unmap_memory, cuMemUnmap, (Pointer, size_t)) \
  X(set_access, cuMemSetAccess, (Pointer, size_t, const MemoryAccess*, size_t)) \
  X(write, cuMemcpyHtoD_v2, (Pointer, const void*, size_t)) \
  X(read, cuMemcpyDtoH_v2, (void*, Pointer, size_t)) \
  X(fill, cuMemsetD8_v2, (Pointer, unsigned char, size_t)) \
  X(read_async, cuMemcpyDtoHAsync_v2, (void*, Pointer, size_t, Handle)) \
  X(copy_async, cuMemcpyDtoDAsync_v2, (Pointer, Pointer, size_t, Handle)) \
  X(fill_async, cuMemsetD8Async, (Pointer, unsigned char, size_t, Handle)) \
  X(write_value, cuStreamWriteValue32_v2, (Handle, Pointer, uint32_t, unsigned)) \
  X(wait_for_value, cuStreamWaitValue64_v2, (Handle, Pointer, uint64_t, unsigned)) \
  X(get_stream_id, cuStreamGetId, (Handle, unsigned long long*)) \
  X(create_stream, cuStreamCreate, (Handle*, unsigned)) \
  X(destroy_stream, cuStreamDestroy_v2, (Handle)) \
  X(get_stream_context, cuStreamGetCtx, (Handle, Handle*)) \
  X(query_stream, cuStreamQuery, (Handle)) \
  X(synchronize_stream, cuStreamSynchronize, (Handle)) \
  X(wait_for_event, cuStreamWaitEvent, (Handle, Handle, unsigned)) \
  X(load_module, cuModuleLoadDataEx, (Handle*, const void*, unsigned, JitOption*, void**)) \
  X(unload_module, cuModuleUnload, (Handle)) \
  X(get_function, cuModuleGetFunction, (Handle*, Handle, const char*)) \
  X(set_function_attribute, cuFuncSetAttribute, (Handle, FunctionAttribute, int)) \
  X(get_blocks_per_sm, cuOccupancyMaxActiveBlocksPerMultiprocessor, (int*, Handle, int, size_t)) \
  X(get_active_clusters, cuOccupancyMaxActiveClusters, (int*, Handle, const LaunchConfig*)) \
  X(launch, cuLaunchKernelEx, (const LaunchConfig*, Handle, void**, void**)) \
  X(launch_host_function, cuLaunchHostFunc, (Handle, void (*)(void*), void*)) \
  X(encode_tensor_map, cuTensorMapEncodeTiled, \
    (void*, MapType, uint32_t, void*, const uint64_t*, const uint64_t*, const uint32_t*, \
     const uint32_t*, MapInterleave, MapSwizzle, MapPromotion, MapFill)) \
  X(move_tensor_map, cuTensorMapReplaceAddress, (void*, void*)) \
  X(create_event, cuEventCreate, (Handle*, unsigned)) \
  X(destroy_event, cuEventDestroy_v2, (Handle)) \
  X(query_event, cuEventQuery, (Handle)) \
  X(record_event, cuEventRecord, (Handle, Handle)) \
  X(get_elapsed_ms, cuEventElapsedTime, (float*, Handle, Handle)) \
  X(begin_capture, cuStreamBeginCapture_v2, (Handle, CaptureMode)) \
  X(end_capture, cuStreamEndCapture, (Handle, Handle*)) \
  X(swap_capture_mode, cuThreadExchangeStreamCaptureMode, (CaptureMode*)) \
  X(get_capture_status, cuStreamIsCapturing, (Handle, CaptureStatus*)) \
  X(get_capture, cuStreamGetCaptureInfo_v2, \
    (Handle, CaptureStatus*, uint64_t*, Handle*, const Handle**, size_t*)) \
  X(update_capture, cuStreamUpdateCaptureDependencies, (Handle, Handle*, size_t, unsigned)) \
  X(add_wait_node, cuGraphAddEventWaitNode, (Handle*, Handle, const Handle*, size_t, Handle)) \
  X(add_record_node, cuGraphAddEventRecordNode, (Handle*, Handle, const Handle*, size_t, Handle)) \
  X(add_edges, cuGraphAddDependencies, (Handle, const Handle*, const Handle*, size_t)) \
  X(remove_edges, cuGraphRemoveDependencies, (Handle, const Handle*, const Handle*, size_t)) \
  X(create_user_object, cuUserObjectCreate, (Handle*, void*, void (*)(void*), unsigned, unsigned)) \
  X(release_user_object, cuUserObjectRelease, (Handle, unsigned)) \
  X(retain_user_object, cuGraphRetainUserObject, (Handle, Handle, unsigned, unsigned)) \
  X(destroy_graph, cuGraphDestroy, (Handle)) \
  X(instantiate_graph, cuGraphInstantiateWithFlags, (Handle*, Handle, unsigned long long)) \
  X(upload_graph, cuGraphUpload, (Handle, Handle)) \
  X(launch_graph, cuGraphLaunch, (Handle, Handle)) \
  X(destroy_executable_graph, cuGraphExecDestroy, (Handle))

// Null when the driver predates them.
#define INLAY_CUDA_OPTIONAL_FUNCTIONS(X) \
  X(get_context_resource, cuCtxGetDevResource, (Handle, SmResource*, ResourceKind)) \
  X(load_function, cuFuncLoad, (Handle))
// clang-format on

struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are parts of a declarator.
#define INLAY_DECLARE(name, symbol, parameters) Result(*name) parameters = nullptr;
  INLAY_CUDA_FUNCTIONS(INLAY_DECLARE)
  INLAY_CUDA_OPTIONAL_FUNCTIONS(INLAY_DECLARE)
#undef INLAY_DECLARE
};

}  // namespace inlay::detail::cuda
