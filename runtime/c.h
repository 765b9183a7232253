// The C interface of `inlay::runtime`: load a bundle, launch its kernels on one GPU or a mesh, and
// read the error. Any thread may call any function.
#ifndef INLAY_C_H
#define INLAY_C_H

// NOLINTBEGIN(readability-identifier-naming, modernize-use-using): this is C.
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// After any but INLAY_OK, `inlay_last_error` says more, and what a pointer was to get is null.
typedef enum inlay_status {
  INLAY_OK = 0,
  INLAY_ARGUMENT_ERROR = 1,
  INLAY_FILE_ERROR = 2,
  INLAY_RESOURCE_ERROR = 3,  ///< Too little memory, say.
  INLAY_DEVICE_ERROR = 4,    ///< The GPU or its driver is missing, unsuitable, or refused.
  INLAY_DEVICE_FAULT = 5,    ///< A kernel went wrong while it ran.
  INLAY_INTERNAL_ERROR = 6
} inlay_status;

/// The message of this thread's last failure. It lasts until the thread's next one.
const char* inlay_last_error(void);

typedef struct inlay_bundle inlay_bundle;

/// Reads a file that `inlay bundle` wrote.
inlay_status inlay_bundle_load(const char* path, inlay_bundle** bundle);
/// The same for its bytes, which are not needed afterwards.
inlay_status inlay_bundle_parse(const void* bytes, size_t size, inlay_bundle** bundle);
/// Its instances stay valid. Null is ignored.
void inlay_bundle_free(inlay_bundle* bundle);

/// A kernel loaded on a GPU, with its scratch. If it has any, its launches take turns, so make one
/// for each stream that is to run at the same time.
typedef struct inlay_instance inlay_instance;

/// In place of a GPU's ordinal: the calling thread's CUDA context.
#define INLAY_CURRENT_CONTEXT (-1)

/// `kernel` is a name and enough parameters to pick one, as in "matmul n=4096". Scratch is sized
/// for `largest_extents`, as in "m=8192", which may be null.
inlay_status inlay_instance_create(const inlay_bundle* bundle, const char* kernel,
                                   const char* largest_extents, int gpu, inlay_instance** instance);
/// Its launches may still be running. Null is ignored.
void inlay_instance_free(inlay_instance* instance);

/// Freeing waits for the GPU, so it is put off. This waits, and gives back the memory of the
/// instances that have been freed. Do not call it during a capture.
inlay_status inlay_release_memory(int gpu);

/// What an `inlay_argument` holds.
enum { INLAY_TENSOR = 0, INLAY_INTEGER = 1, INLAY_UNSIGNED = 2, INLAY_REAL = 3 };

/// A tensor or a number. Only the fields of its kind are read.
typedef struct inlay_argument {
  int32_t kind;
  int32_t dimensions;
  const char* dtype;  ///< As in "bf16".
  const void* data;   ///< In device memory.
  const int64_t* shape;
  const int64_t* strides;  ///< In elements. Null means row-major without gaps.
  int64_t integer;         ///< For INLAY_UNSIGNED, the bits of a uint64_t.
  double real;
} inlay_argument;

/// Checks the arguments, and enqueues on a CUstream or cudaStream_t. It does not wait, and can be
/// captured into a graph.
inlay_status inlay_launch(inlay_instance* instance, void* stream, const inlay_argument* arguments,
                          size_t count);
/// Waits for the stream, and reports a fault of any kernel that Inlay launched on it.
inlay_status inlay_synchronize(inlay_instance* instance, void* stream);

/// What a kernel's fault does to the CUDA context.
enum {
  /// The default. It ends it, as a failed `assert` does, so that your own synchronisation fails.
  INLAY_FAULTS_TRAP = 0,
  /// It survives. You call `inlay_check_faults` after each synchronisation, before using results.
  INLAY_FAULTS_REPORT = 1
};

/// For the launches and captures that follow.
inlay_status inlay_set_fault_policy(int gpu, int policy);
/// Reports a fault that no call has reported yet, and does not wait. So does each launch.
inlay_status inlay_check_faults(int gpu);
/// Waits for the GPU and forgets its faults, so that instances that failed can be launched again.
inlay_status inlay_clear_faults(int gpu);

/// The ranks that run a collective kernel. Either all are in this process, or each has its own, and
/// then all processes make the same calls.
typedef struct inlay_mesh inlay_mesh;

/// Rank r runs on `gpus[r]`. Ranks on one GPU share its SMs.
inlay_status inlay_mesh_create(const int* gpus, int ranks, inlay_mesh** mesh);
/// The ranks and the GPU of an ncclComm_t, which stays yours.
inlay_status inlay_mesh_from_nccl(void* communicator, inlay_mesh** mesh);
/// The processes that mpirun, srun or torchrun started. This one runs on `gpu`.
inlay_status inlay_mesh_from_environment(int gpu, inlay_mesh** mesh);
/// The ranks of all processes, and the first of this one's. Either pointer may be null.
inlay_status inlay_mesh_ranks(const inlay_mesh* mesh, int* ranks, int* first_local_rank);
/// Waits for every rank and forgets the faults, so that the mesh's instances start afresh.
inlay_status inlay_mesh_reset(const inlay_mesh* mesh);
/// Its instances stay valid. Null is ignored.
void inlay_mesh_free(inlay_mesh* mesh);

/// A kernel loaded on every rank of a mesh.
typedef struct inlay_mesh_instance inlay_mesh_instance;

/// As `inlay_instance_create`.
inlay_status inlay_mesh_instance_create(const inlay_bundle* bundle, const char* kernel,
                                        const char* largest_extents, const inlay_mesh* mesh,
                                        inlay_mesh_instance** instance);
/// Its launches may still be running. Null is ignored.
void inlay_mesh_instance_free(inlay_mesh_instance* instance);

/// As `inlay_launch`. Each rank of this process has one of `streams`, and `count` of `arguments`,
/// the first rank's first. Between processes, it waits until the others make the same call.
inlay_status inlay_mesh_launch(inlay_mesh_instance* instance, void* const* streams,
                               const inlay_argument* arguments, size_t count);
/// Waits for those streams, and reports the cause of any fault on them.
inlay_status inlay_mesh_synchronize(inlay_mesh_instance* instance, void* const* streams);

#ifdef __cplusplus
}
#endif
// NOLINTEND(readability-identifier-naming, modernize-use-using)

#endif
