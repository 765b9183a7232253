// PASSES:
// Every op of stored IR, as format 1 writes it.

!x = !inlay.ref<global, ?x64xbf16>
!rows = !inlay.ref<global, 64x64xbf16>
!tile = !inlay.ref<shared, 64x64xbf16, swizzle 128>
!sums = !inlay.ref<accumulator, 64x64xf32>
!barrier = !inlay.ref<shared, !inlay.barrier>
!flags = !inlay.ref<global, 4x!inlay.semaphore>
!flag = !inlay.ref<global, !inlay.semaphore>

// CHECK: inlay.kernel "everything" attributes {format = 1 : i64} {
inlay.kernel "everything" attributes {format = 1 : i64} {
  %one = arith.constant 1 : i64
  %two = arith.constant 2 : i64
  %width = arith.constant 64 : i64
  // CHECK: %[[M:.*]] = inlay.extent "m" multiple_of 8 max 4096
  %m = inlay.extent "m" multiple_of 8 max 4096
  // CHECK: inlay.operand in_out "x" sizes[%[[M]], %{{.*}}] strides[{{.*}}] alignment 16 {sharded_dim = 0 : i64} : !inlay.ref<global, ?x64xbf16>
  %x = inlay.operand in_out "x" sizes [%m, %width] strides [%width, %one] alignment 16 {sharded_dim = 0} : !x
  // CHECK: inlay.scalar "count" {is_unsigned} : i32
  %count = inlay.scalar "count" {is_unsigned} : i32
  // CHECK: inlay.semaphores "flags" : !inlay.ref<global, 4x!inlay.semaphore>
  %flags = inlay.semaphores "flags" : !flags
  %sms = inlay.sm_count
  // CHECK: %[[BLOCKS:.*]] = inlay.divide ceiling
  %blocks = inlay.divide ceiling %sms, %two : i64
  // CHECK: inlay.axis grid "i" size %[[BLOCKS]]
  %i = inlay.axis grid "i" size %blocks
  %block = inlay.axis cluster "block" size %two
  %warpgroup = inlay.axis warpgroup "warpgroup" size %two
  %rank = inlay.axis rank "rank" size %two
  inlay.scope {
    // CHECK: inlay.alloc "tile" : !inlay.ref<shared, 64x64xbf16, swizzle 128>
    %tile = inlay.alloc "tile" : !tile
    // CHECK: inlay.alloc "landed" {arrivals = 2 : i64} : !inlay.ref<shared, !inlay.barrier>
    %landed = inlay.alloc "landed" {arrivals = 2} : !barrier
    %sums = inlay.alloc "sums" : !sums
    // CHECK: inlay.role 0 to 1 registers 64 {
    inlay.role 0 to 1 registers 64 {
      // CHECK: inlay.slice %{{.*}} dim 0 from %{{.*}} size %{{.*}} -> !inlay.ref<global, 64x64xbf16>
      %rows = inlay.slice %x dim 0 from %i size %width : !x -> !rows
      // CHECK: inlay.copy_in {{.*}} {multicast, raw}
      inlay.copy_in %rows, %tile, %landed {multicast, raw} : !rows, !tile, !barrier
      inlay.expect %landed, %count : !barrier
      // CHECK: inlay.arrive %{{.*}} on %
      inlay.arrive %landed on %block : !barrier
      inlay.wait %landed, %count : !barrier
      // CHECK: inlay.transpose %{{.*}} [1, 0]
      %turned = inlay.transpose %tile [1, 0] : !tile -> !tile
      inlay.wgmma %sums, %tile, %turned : !sums, !tile, !tile
      %held = inlay.load %tile : !tile -> tensor<64x64xbf16>
      // CHECK: inlay.wgmma {{.*}} : !inlay.ref<accumulator, 64x64xf32>, tensor<64x64xbf16>, !inlay.ref<shared
      inlay.wgmma %sums, %held, %turned : !sums, tensor<64x64xbf16>, !tile
      // CHECK: inlay.wgmma_wait 0
      inlay.wgmma_wait 0
      %loaded = inlay.load %sums : !sums -> tensor<64x64xf32>
      // CHECK: inlay.require_layout accumulator
      %fixed = inlay.require_layout accumulator %loaded : tensor<64x64xf32>
      // CHECK: inlay.saturate %{{.*}} : tensor<64x64xf32> to tensor<64x64xi8>
      %bytes = inlay.saturate %fixed : tensor<64x64xf32> to tensor<64x64xi8>
      %zero = arith.constant 0.0 : bf16
      %zeros = inlay.splat %zero : tensor<64x64xbf16>
      inlay.store %zeros, %tile : tensor<64x64xbf16>, !tile
      // CHECK: inlay.proxy_fence shared
      inlay.proxy_fence shared
      // CHECK: inlay.remote %{{.*}} on %
      %theirs = inlay.remote %rows on %rank : !rows -> !rows
      inlay.copy_out %tile, %theirs : !tile, !rows
      // CHECK: inlay.copy_out %{{.*}}, %{{.*}} by max :
      inlay.copy_out %tile, %theirs by max : !tile, !rows
      // CHECK: inlay.copy_out %{{.*}}, %{{.*}} cache evict_first :
      inlay.copy_out %tile, %theirs cache evict_first : !tile, !rows
      // CHECK: inlay.copy_out_commit
      inlay.copy_out_commit
      // CHECK: inlay.copy_out_wait 1 {reads_only}
      inlay.copy_out_wait 1 {reads_only}
    }
    // CHECK: inlay.sync cluster
    inlay.sync cluster
    // CHECK: inlay.index %{{.*}} dim 0 at %
    %flag = inlay.index %flags dim 0 at %warpgroup : !flags -> !flag
    %holds = arith.cmpi ne, %m, %one : i64
    // CHECK: inlay.assert %{{.*}}, "m is not 1"
    inlay.assert %holds, "m is not 1"
    inlay.signal %flag, %count : !flag
    // CHECK: inlay.await {{.*}} {decrement}
    inlay.await %flag, %count {decrement} : !flag
    // CHECK: inlay.claim
    %claimed = inlay.claim %flag, %count : !flag
    // CHECK: inlay.peek
    %seen = inlay.peek %flag, %count : !flag
    // CHECK: inlay.await_ranks
    inlay.await_ranks
  }
}

// -----
!x = !inlay.ref<global, 8xi32>
!tile = tensor<8xi32>

// CHECK-LABEL: inlay.kernel "arrays"
inlay.kernel "arrays" attributes {format = 1 : i64} {
  %one = arith.constant 1 : i64
  %eight = arith.constant 8 : i64
  %x = inlay.operand in_out "x" sizes [%eight] strides [%one] alignment 16 : !x
  // CHECK: inlay.repeat {
  inlay.repeat {
    // CHECK: inlay.iota 0 : tensor<8xi32>
    %count = inlay.iota 0 : !tile
    %at = arith.extsi %count : !tile to tensor<8xi64>
    // CHECK: inlay.gather %{{.*}}[%{{.*}}] :
    %v = inlay.gather %x [%at] : (!x, tensor<8xi64>) -> !tile
    // CHECK: inlay.inline_ptx "setp.ne.b32 $0, $1, 0;"
    %mask = inlay.inline_ptx "setp.ne.b32 $0, $1, 0;" (%v) : (!tile) -> tensor<8xi1>
    // CHECK: inlay.run_ptx "prefetch.global.L2 [$0];"(%{{.*}} : !inlay.ref<global, {{.*}}>) {leader_only}
    inlay.run_ptx "prefetch.global.L2 [$0];" (%x : !x) {leader_only}
    // CHECK: inlay.scatter {{.*}} if %{{.*}} : tensor<8xi1>
    inlay.scatter %v, %x [%at : tensor<8xi64>] if %mask : tensor<8xi1> : !tile, !x
    // CHECK: inlay.atomic max
    %old = inlay.atomic max %v if %mask, %x [] : (!tile, tensor<8xi1>, !x) -> !tile
    // CHECK: inlay.reduce sum %{{.*}} along [0] : tensor<8xi32> to i32
    %sum = inlay.reduce sum %old along [0] : !tile to i32
    // CHECK: inlay.rearrange %{{.*}} offset 3 strides [] : tensor<8xi1> to i1
    %again = inlay.rearrange %mask offset 3 strides [] : tensor<8xi1> to i1
    // CHECK: inlay.continue_if
    inlay.continue_if %again
  }
}

// -----
!counter = !inlay.ref<global, !inlay.semaphore>
!slot = !inlay.ref<shared, i32>
!inbox = !inlay.ref<global, 8xf32>
!barrier = !inlay.ref<shared, !inlay.barrier>

// CHECK-LABEL: inlay.kernel "narrow"
inlay.kernel "narrow" attributes {format = 1 : i64} {
  // CHECK: inlay.scalar "nibble" {is_unsigned} : i4
  %nibble = inlay.scalar "nibble" {is_unsigned} : i4
  %a = inlay.splat %nibble : tensor<3x5xi4>
  %b = inlay.splat %nibble : tensor<5x2xi4>
  // CHECK: inlay.dot {{.*}} {a_is_unsigned} : (tensor<3x5xi4>, tensor<5x2xi4>) -> tensor<3x2xi32>
  %product = inlay.dot %a, %b {a_is_unsigned} : (tensor<3x5xi4>, tensor<5x2xi4>) -> tensor<3x2xi32>
  // CHECK: inlay.begin_span "100% \22text\22"
  inlay.begin_span "100% \"text\""
  %half = arith.constant 0.5 : tf32
  // CHECK: inlay.end_span
  inlay.end_span
  // CHECK: inlay.convert %{{.*}} : tf32 to f32
  %wide = inlay.convert %half : tf32 to f32
  %byte = inlay.convert %wide : f32 to f8E4M3FN
  // CHECK: inlay.print ["", " and ", "%"]({{.*}} : f8E4M3FN, tensor<3x2xi32>) unsigned [false, true]
  inlay.print ["", " and ", "%"] (%byte, %product : f8E4M3FN, tensor<3x2xi32>) unsigned [false, true]
  %counter = inlay.semaphores "counter" : !counter
  inlay.scope {
    %slot = inlay.alloc "slot" : !slot
    %drawn = inlay.alloc "drawn" {arrivals = 1} : !barrier
    // CHECK: inlay.draw
    inlay.draw %counter, %slot, %drawn : !counter, !slot, !barrier
  }
  %one = arith.constant 1 : i64
  %eight = arith.constant 8 : i64
  // CHECK: inlay.operand scratch "inbox" {{.*}} {is_inbox}
  %inbox = inlay.operand scratch "inbox" sizes [%eight] strides [%one] alignment 16 {is_inbox} : !inbox
  %message = inlay.splat %wide : tensor<8xf32>
  // CHECK: inlay.send
  inlay.send %message, %inbox : tensor<8xf32>, !inbox
  // CHECK: inlay.receive
  %received = inlay.receive %inbox : !inbox -> tensor<8xf32>
}

// -----
!rows = !inlay.ref<global, 8x4xf32>
!block = !inlay.ref<shared, 8x4xf32>
!barrier = !inlay.ref<shared, !inlay.barrier>

// CHECK-LABEL: inlay.kernel "plain"
inlay.kernel "plain" attributes {format = 1 : i64} {
  // CHECK: inlay.override_plan warpgroups 2 stages 0
  inlay.override_plan warpgroups 2 stages 0
  %one = arith.constant 1 : i64
  %four = arith.constant 4 : i64
  %eight = arith.constant 8 : i64
  %x = inlay.operand input "x" sizes [%eight, %four] strides [%four, %one] alignment 16 : !rows
  %picks = inlay.splat %one : tensor<8x4xi64>
  inlay.scope {
    %block = inlay.alloc "block" : !block
    %landed = inlay.alloc "landed" {arrivals = 1} : !barrier
    // CHECK: inlay.fetch %{{.*}}[], %
    inlay.fetch %x[], %block : !rows, !block
    // CHECK: inlay.gather_in %{{.*}}[%{{.*}} : tensor<8x4xi64>], %
    inlay.gather_in %x[%picks : tensor<8x4xi64>], %block, %landed : !rows, !block, !barrier
  }
}

// -----
!row = !inlay.ref<global, 8xi32>

// CHECK-LABEL: inlay.kernel "lines"
inlay.kernel "lines" attributes {format = 1 : i64} {
  %one = arith.constant 1 : i64
  %eight = arith.constant 8 : i64
  %row = inlay.operand input "x" sizes [%eight] strides [%one] alignment 16 : !row
  // CHECK: inlay.prefetch
  inlay.prefetch %row : !row
  // CHECK: inlay.load %{{.*}} cache evict_first
  %x = inlay.load %row cache evict_first : !row -> tensor<8xi32>
  // CHECK: inlay.combine reverse_scan %{{.*}} along 0
  %sums = inlay.combine reverse_scan %x along 0 : (tensor<8xi32>) -> tensor<8xi32> {
  ^bb0(%a: i32, %b: i32):
    %sum = arith.addi %a, %b : i32
    // CHECK: inlay.combined
    inlay.combined %sum : i32
  }
  // CHECK: inlay.sort %{{.*}} along 0 : (tensor<8xi32>) -> tensor<3xi32>
  %least = inlay.sort %sums along 0 : (tensor<8xi32>) -> tensor<3xi32>
  // CHECK: inlay.take
  %taken = inlay.take %x[%least] : tensor<8xi32>, tensor<3xi32> to tensor<3xi32>
  // CHECK: inlay.concatenate
  %both = inlay.concatenate %x, %taken along 0 : (tensor<8xi32>, tensor<3xi32>) -> tensor<11xi32>
  // CHECK: inlay.philox
  %word = arith.constant 3 : i32
  %bits = inlay.philox %one, %one, %eight, %word : i64 to i32
}
