// Compiling this file checks our declarations of the driver against the toolkit's.
#include <cstddef>
#include <cuda.h>
#include <string_view>

#include "inlay/runtime/cuda/api.h"
#include "inlay/runtime/device/backend.h"
#include "inlay/tests/runtime/same_shape.h"

// CUDA 13's header has only their next versions, which drivers before CUDA 12.3 lack.
#undef cuGraphAddDependencies
#undef cuGraphRemoveDependencies
#undef cuStreamUpdateCaptureDependencies
// NOLINTBEGIN(readability-identifier-naming, readability-redundant-declaration)
extern "C" CUresult cuGraphAddDependencies(CUgraph, const CUgraphNode*, const CUgraphNode*, size_t);
extern "C" CUresult cuGraphRemoveDependencies(CUgraph, const CUgraphNode*, const CUgraphNode*,
                                              size_t);
extern "C" CUresult cuStreamUpdateCaptureDependencies(CUstream, CUgraphNode*, size_t, unsigned);
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus*, cuuint64_t*,
                                              CUgraph*, const CUgraphNode**, size_t*);
// NOLINTEND(readability-identifier-naming, readability-redundant-declaration)

namespace inlay::detail::cuda {
namespace {

using test::same;
using test::same_call;

static_assert(same(Result::success, CUDA_SUCCESS));
static_assert(same(Result::invalid_value, CUDA_ERROR_INVALID_VALUE));
static_assert(same(Result::out_of_memory, CUDA_ERROR_OUT_OF_MEMORY));
static_assert(same(Result::deinitialized, CUDA_ERROR_DEINITIALIZED));
static_assert(same(Result::no_device, CUDA_ERROR_NO_DEVICE));
static_assert(same(Result::invalid_context, CUDA_ERROR_INVALID_CONTEXT));
static_assert(same(Result::invalid_ptx, CUDA_ERROR_INVALID_PTX));
static_assert(same(Result::unsupported_ptx_version, CUDA_ERROR_UNSUPPORTED_PTX_VERSION));
static_assert(same(Result::ecc_uncorrectable, CUDA_ERROR_ECC_UNCORRECTABLE));
static_assert(same(Result::nvlink_uncorrectable, CUDA_ERROR_NVLINK_UNCORRECTABLE));
static_assert(same(Result::mps_client_terminated, CUDA_ERROR_MPS_CLIENT_TERMINATED));
static_assert(same(Result::external_device, CUDA_ERROR_EXTERNAL_DEVICE));
#if CUDA_VERSION >= 12080
static_assert(same(Result::contained, CUDA_ERROR_CONTAINED));
#endif
static_assert(same(Result::not_ready, CUDA_ERROR_NOT_READY));
static_assert(same(Result::illegal_address, CUDA_ERROR_ILLEGAL_ADDRESS));
static_assert(same(Result::launch_timeout, CUDA_ERROR_LAUNCH_TIMEOUT));
static_assert(same(Result::peer_access_already_enabled, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED));
static_assert(same(Result::assertion, CUDA_ERROR_ASSERT));
static_assert(same(Result::hardware_stack_error, CUDA_ERROR_HARDWARE_STACK_ERROR));
static_assert(same(Result::launch_failed, CUDA_ERROR_LAUNCH_FAILED));

static_assert(same(DeviceAttribute::sm_count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
static_assert(same(DeviceAttribute::clock_kilohertz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE));
static_assert(same(DeviceAttribute::l2_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE));
static_assert(same(DeviceAttribute::capability_major,
                   CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
static_assert(same(DeviceAttribute::capability_minor,
                   CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
static_assert(same(DeviceAttribute::max_shared_bytes,
                   CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
static_assert(same(FunctionAttribute::max_dynamic_shared_bytes,
                   CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES));
static_assert(same(FunctionAttribute::non_portable_clusters,
                   CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED));

static_assert(same(JitOption::info_log, CU_JIT_INFO_LOG_BUFFER));
static_assert(same(JitOption::info_log_bytes, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES));
static_assert(same(JitOption::error_log, CU_JIT_ERROR_LOG_BUFFER));
static_assert(same(JitOption::error_log_bytes, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES));
static_assert(same(JitOption::verbose, CU_JIT_LOG_VERBOSE));
static_assert(same(JitOption::line_info, CU_JIT_GENERATE_LINE_INFO));

static_assert(same(MapType::u8, CU_TENSOR_MAP_DATA_TYPE_UINT8));
static_assert(same(MapType::u16, CU_TENSOR_MAP_DATA_TYPE_UINT16));
static_assert(same(MapType::u32, CU_TENSOR_MAP_DATA_TYPE_UINT32));
static_assert(same(MapType::i32, CU_TENSOR_MAP_DATA_TYPE_INT32));
static_assert(same(MapType::u64, CU_TENSOR_MAP_DATA_TYPE_UINT64));
static_assert(same(MapType::i64, CU_TENSOR_MAP_DATA_TYPE_INT64));
static_assert(same(MapType::f16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16));
static_assert(same(MapType::f32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32));
static_assert(same(MapType::bf16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16));
static_assert(same(MapInterleave::none, CU_TENSOR_MAP_INTERLEAVE_NONE));
static_assert(same(MapSwizzle::none, CU_TENSOR_MAP_SWIZZLE_NONE));
static_assert(same(MapSwizzle::bytes_32, CU_TENSOR_MAP_SWIZZLE_32B));
static_assert(same(MapSwizzle::bytes_64, CU_TENSOR_MAP_SWIZZLE_64B));
static_assert(same(MapSwizzle::bytes_128, CU_TENSOR_MAP_SWIZZLE_128B));
static_assert(same(MapPromotion::bytes_128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B));
static_assert(same(MapFill::zeros, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
static_assert(sizeof(TensorMap) == sizeof(CUtensorMap));
static_assert(alignof(TensorMap) >= alignof(CUtensorMap));

static_assert(same(CaptureMode::relaxed, CU_STREAM_CAPTURE_MODE_RELAXED));
static_assert(same(CaptureStatus::none, CU_STREAM_CAPTURE_STATUS_NONE));
static_assert(same(CaptureStatus::active, CU_STREAM_CAPTURE_STATUS_ACTIVE));
static_assert(same(stream_non_blocking, CU_STREAM_NON_BLOCKING));

static_assert(same(LaunchAttributeId::cluster_dimension, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION));
static_assert(same(LaunchAttributeId::programmatic_serialization,
                   CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION));
static_assert(offsetof(LaunchAttribute, value) ==
              offsetof(CUlaunchAttribute, value.programmaticStreamSerializationAllowed));
static_assert(sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(LaunchAttribute, value) == offsetof(CUlaunchAttribute, value.clusterDim.x));
static_assert(sizeof(LaunchConfig) == sizeof(CUlaunchConfig));
static_assert(offsetof(LaunchConfig, grid) == offsetof(CUlaunchConfig, gridDimX));
static_assert(offsetof(LaunchConfig, block) == offsetof(CUlaunchConfig, blockDimX));
static_assert(offsetof(LaunchConfig, shared_bytes) == offsetof(CUlaunchConfig, sharedMemBytes));
static_assert(offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(LaunchConfig, attributes) == offsetof(CUlaunchConfig, attrs));
static_assert(offsetof(LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs));

static_assert(same(PeerAttribute::native_atomics, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED));
static_assert(same(PointerAttribute::device_pointer, CU_POINTER_ATTRIBUTE_DEVICE_POINTER));
static_assert(same(PointerAttribute::memory_pool, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE));
static_assert(same(host_memory_portable, CU_MEMHOSTREGISTER_PORTABLE));
static_assert(same(host_memory_mapped, CU_MEMHOSTREGISTER_DEVICEMAP));
static_assert(same(wait_for_at_least, CU_STREAM_WAIT_VALUE_GEQ));
static_assert(same(user_object_no_sync, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
static_assert(same(user_object_move, CU_GRAPH_USER_OBJECT_MOVE));
static_assert(same(MemoryType::pinned, CU_MEM_ALLOCATION_TYPE_PINNED));
static_assert(same(ShareableKind::file_descriptor, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
static_assert(same(LocationKind::device, CU_MEM_LOCATION_TYPE_DEVICE));
static_assert(same(Protection::read_write, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
static_assert(same(Granularity::minimum, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
static_assert(same(event_without_timing, CU_EVENT_DISABLE_TIMING));
static_assert(same(host_memory_mapped, CU_MEMHOSTALLOC_DEVICEMAP));
static_assert(offsetof(MemoryProperties, shared_as) ==
              offsetof(CUmemAllocationProp, requestedHandleTypes));
static_assert(offsetof(MemoryProperties, location) == offsetof(CUmemAllocationProp, location));
static_assert(offsetof(MemoryAccess, protection) == offsetof(CUmemAccessDesc, flags));
static_assert(same(ResourceKind::sms, CU_DEV_RESOURCE_TYPE_SM));
static_assert(offsetof(SmResource, count) == offsetof(CUdevResource, sm.smCount));

// The header renames a function when it gets a new version. The new timer takes the same
// arguments, but drivers before CUDA 12.8 lack it.
constexpr bool is_current(std::string_view symbol, std::string_view renamed) {
  return symbol == renamed || symbol == "cuEventElapsedTime";
}

#define INLAY_TEXT_OF(expanded) #expanded
#define INLAY_CHECK(name, symbol, parameters)                                  \
  static_assert(same_call<decltype(Driver::name), decltype(symbol)>, #symbol); \
  static_assert(is_current(#symbol, INLAY_TEXT_OF(symbol)), #symbol);
INLAY_CUDA_FUNCTIONS(INLAY_CHECK)
INLAY_CUDA_OPTIONAL_FUNCTIONS(INLAY_CHECK)

}  // namespace
}  // namespace inlay::detail::cuda
