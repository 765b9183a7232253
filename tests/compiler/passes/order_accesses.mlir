// PASSES: order-accesses

!out = !inlay.ref<global, 32xf32>
!buffer = !inlay.ref<shared, 32xf32>
!barrier = !inlay.ref<shared, !inlay.barrier>
!flag = !inlay.ref<global, !inlay.semaphore>
!tile = tensor<32xf32>

// CHECK-LABEL: "copies"
inlay.kernel "copies" {
  %one = arith.constant 1 : i64
  %n = arith.constant 32 : i64
  %count = arith.constant 1 : i32
  %out = inlay.operand in_out "out" sizes [%n] strides [%one] alignment 16 : !out
  %flag = inlay.semaphores "flag" : !flag
  %buffer = inlay.alloc "buffer" : !buffer
  %barrier = inlay.alloc "barrier" {arrivals = 1} : !barrier
  %v = arith.constant dense<1.0> : !tile

  // Writers fence, all meet, and then the leader copies.
  // CHECK: inlay.store
  // CHECK-NEXT: inlay.proxy_fence shared
  // CHECK-NEXT: inlay.sync warpgroup
  // CHECK-NEXT: inlay.copy_out
  inlay.store %v, %buffer : !tile, !buffer
  inlay.copy_out %buffer, %out : !buffer, !out

  // Only the leader waited.
  // CHECK-NEXT: inlay.copy_out_wait
  // CHECK-NEXT: inlay.sync warpgroup
  // CHECK-NEXT: inlay.store
  inlay.copy_out_wait 0 {reads_only}
  inlay.store %v, %buffer : !tile, !buffer

  // CHECK-NEXT: inlay.proxy_fence shared
  // CHECK-NEXT: inlay.sync warpgroup
  // CHECK-NEXT: inlay.signal
  inlay.signal %flag, %count : !flag

  // An acquire reaches TMA through a fence, and the other threads through a barrier.
  // CHECK-NEXT: inlay.await
  // CHECK-NEXT: inlay.proxy_fence global
  // CHECK-NEXT: inlay.sync warpgroup
  // CHECK-NEXT: inlay.copy_in
  // CHECK-NEXT: inlay.load
  inlay.await %flag, %count : !flag
  inlay.copy_in %out, %buffer, %barrier : !out, !buffer, !barrier
  %seen = inlay.load %out : !out -> !tile

  // Plain reads are fenced before the stage goes back to be refilled.
  // CHECK-NEXT: inlay.wait
  // CHECK-NEXT: inlay.load
  // CHECK-NEXT: inlay.proxy_fence shared
  // CHECK-NEXT: inlay.proxy_fence global
  // CHECK-NEXT: inlay.arrive
  inlay.wait %barrier, %count : !barrier
  %staged = inlay.load %buffer : !buffer -> !tile
  inlay.arrive %barrier : !barrier

  // CHECK: inlay.copy_out
  // CHECK-NEXT: inlay.copy_out_wait 0 {reads_only}
  // CHECK-NEXT: }
  inlay.copy_out %buffer, %out : !buffer, !out
  inlay.release %buffer : !buffer
}

// -----
!buffer = !inlay.ref<shared, 32xf32>

// A hazard round the back edge counts, and reads alone or another buffer do not.
// CHECK-LABEL: "loop"
// CHECK: scf.for
// CHECK-NEXT: inlay.load
// CHECK-NEXT: inlay.load
// CHECK-NEXT: inlay.sync warpgroup
// CHECK-NEXT: inlay.store
// CHECK-NEXT: }
inlay.kernel "loop" {
  %n = inlay.scalar "n" : i64
  %a = inlay.alloc "a" : !buffer
  %b = inlay.alloc "b" : !buffer
  scf.for %i = %n to %n step %n : i64 {
    %first = inlay.load %a : !buffer -> tensor<32xf32>
    %second = inlay.load %a : !buffer -> tensor<32xf32>
    inlay.store %first, %b : tensor<32xf32>, !buffer
  }
}

// -----
!matrix = !inlay.ref<shared, 64x64xf16, swizzle 128>
!sums = !inlay.ref<accumulator, 64x64xf32>

// Reading an accumulator waits for its own wgmma, and leaves newer ones running.
// CHECK-LABEL: "accumulators"
// CHECK: inlay.wgmma
// CHECK-NEXT: inlay.wgmma
// CHECK-NEXT: inlay.wgmma_wait 1
// CHECK-NEXT: inlay.load
// CHECK-NEXT: inlay.load
// CHECK-NEXT: inlay.wgmma_wait 0
// CHECK-NEXT: }
inlay.kernel "accumulators" {
  %m = inlay.alloc "m" : !matrix
  %first = inlay.alloc "first" : !sums
  %second = inlay.alloc "second" : !sums
  inlay.wgmma %first, %m, %m : !sums, !matrix, !matrix
  inlay.wgmma %second, %m, %m : !sums, !matrix, !matrix
  %v = inlay.load %first : !sums -> tensor<64x64xf32>
  %again = inlay.load %first : !sums -> tensor<64x64xf32>
  inlay.release %m : !matrix
}
