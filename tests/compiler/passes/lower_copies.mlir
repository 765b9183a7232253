// PASSES: plan-shared-memory lower-copies

!x = !inlay.ref<global, 64x128xbf16>
!tile = !inlay.ref<shared, 64x128xbf16, swizzle 128>
!barrier = !inlay.ref<shared, !inlay.barrier>

// One map serves all three copies.
// CHECK-LABEL: "panels"
// CHECK: %[[MAP:.*]] = inlay.tensor_map {{.*}} box [64, 64] swizzle 128
// CHECK-NOT: inlay.tensor_map
inlay.kernel "panels" {
  %one = arith.constant 1 : i64
  %two = arith.constant 2 : i64
  %rows = arith.constant 64 : i64
  %columns = arith.constant 128 : i64
  %x = inlay.operand in_out "x" sizes [%rows, %columns] strides [%columns, %one] alignment 16 : !x
  // CHECK: %[[BLOCK:.*]] = inlay.axis cluster
  %block = inlay.axis cluster "block" size %two
  %tile = inlay.alloc "tile" : !tile
  %landed = inlay.alloc "landed" {arrivals = 1} : !barrier

  // CHECK: inlay.expect %{{.*}}, %c16384
  // CHECK: inlay.tma_load %[[MAP]][%c0_i32{{.*}}, %c0_i32
  // CHECK: inlay.tma_load %[[MAP]][%c64_i32{{.*}}, %c0_i32
  inlay.copy_in %x, %tile, %landed : !x, !tile, !barrier

  // Each block fetches one panel, and expects both.
  // CHECK: inlay.expect %{{.*}}, %c16384
  // CHECK: arith.muli %[[BLOCK]], %c64
  // CHECK: inlay.tma_load {{.*}} {multicast}
  // CHECK-NOT: inlay.tma_load
  inlay.copy_in %x, %tile, %landed {multicast} : !x, !tile, !barrier

  // CHECK-COUNT-2: inlay.tma_store
  // CHECK-NEXT: inlay.copy_out_commit
  inlay.copy_out %tile, %x : !tile, !x
}

// -----
!x = !inlay.ref<global, 100x4xf32>
!shard = !inlay.ref<global, 10x4xf32>
!window = !inlay.ref<global, 8x4xf32>
!tile = !inlay.ref<shared, 8x4xf32>

// Rows 8 to 15 of a shard of 10 at row 20: the box begins 6 into the window, which ends at row 30.
// CHECK-LABEL: "clipped"
// CHECK-DAG: inlay.tensor_map {{.*}} offset %c-128_i64{{.*}} sizes[%c4_i64{{.*}}, %c8_i64{{.*}}, %c101_i64{{.*}}] {{.*}} box [4, 8, 1]
// CHECK-DAG: inlay.tensor_map {{.*}} offset %c0_i64{{.*}} box [4, 8]
// CHECK: inlay.tma_store {{.*}}[%c0_i32{{.*}}, %c6_i32{{.*}}, %c30_i32{{[_0-9]*}}]
// A window that is proved to be inside needs no more than the plain map.
// CHECK: inlay.tma_store {{.*}}[%c0_i32{{[_0-9]*}}, %c21_i32{{[_0-9]*}}]
inlay.kernel "clipped" {
  %c1 = arith.constant 1 : i64
  %c4 = arith.constant 4 : i64
  %c8 = arith.constant 8 : i64
  %c10 = arith.constant 10 : i64
  %c20 = arith.constant 20 : i64
  %c100 = arith.constant 100 : i64
  %x = inlay.operand output "x" sizes [%c100, %c4] strides [%c4, %c1] alignment 16 : !x
  %tile = inlay.alloc "tile" : !tile
  %shard = inlay.slice %x dim 0 from %c20 size %c10 : !x -> !shard
  %overhanging = inlay.slice %shard dim 0 from %c8 size %c8 : !shard -> !window
  inlay.copy_out %tile, %overhanging : !tile, !window
  %inside = inlay.slice %shard dim 0 from %c1 size %c8 : !shard -> !window
  inlay.copy_out %tile, %inside : !tile, !window
}
