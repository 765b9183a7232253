// PASSES: narrow-picks

!x = !inlay.ref<global, 64x64xbf16>
!tile = !inlay.ref<shared, 32x64xbf16>
!barrier = !inlay.ref<shared, !inlay.barrier>

// The indices are computed for one column, and the wide ones go.
// CHECK-LABEL: "rows"
// CHECK-NOT: tensor<32x64xi64>
// CHECK: arith.addi {{.*}} : tensor<32x1xi64>
// CHECK-NEXT: inlay.gather_in %{{.*}}[%{{.*}} : tensor<32x1xi64>]
// Each lane has an index of its own if they change along a row.
// CHECK: inlay.gather_in %{{.*}}[%{{.*}} : tensor<32x64xi64>]
// One pass has no addresses to share.
// CHECK: inlay.gather_in %{{.*}}[%{{.*}} : tensor<16x64xi64>]
inlay.kernel "rows" {
  %c1 = arith.constant 1 : i64
  %c64 = arith.constant 64 : i64
  %x = inlay.operand input "x" sizes [%c64, %c64] strides [%c64, %c1] alignment 16 : !x
  %tile = inlay.alloc "tile" : !tile
  %short = inlay.alloc "short" : !inlay.ref<shared, 16x64xbf16>
  %landed = inlay.alloc "landed" {arrivals = 3} : !barrier
  %down = inlay.iota 0 : tensor<32x64xi32>
  %row = arith.extsi %down : tensor<32x64xi32> to tensor<32x64xi64>
  %five = arith.constant dense<5> : tensor<32x64xi64>
  %later = arith.addi %row, %five : tensor<32x64xi64>
  inlay.gather_in %x[%later : tensor<32x64xi64>], %tile, %landed : !x, !tile, !barrier
  %across = inlay.iota 1 : tensor<32x64xi32>
  %column = arith.extsi %across : tensor<32x64xi32> to tensor<32x64xi64>
  inlay.gather_in %x[%column : tensor<32x64xi64>], %tile, %landed : !x, !tile, !barrier
  %few = inlay.splat %c1 : tensor<16x64xi64>
  inlay.gather_in %x[%few : tensor<16x64xi64>], %short, %landed : !x, !inlay.ref<shared, 16x64xbf16>, !barrier
}

// -----

!x = !inlay.ref<global, 64x64xbf16>
!tile = !inlay.ref<shared, 32x64xbf16>
!barrier = !inlay.ref<shared, !inlay.barrier>

// Only the pass knows that the rows are aligned, so it alone may narrow.
// CHECK: error: {{.*}}a copy's indices have the shape of its target
inlay.kernel "narrow already" {
  %c1 = arith.constant 1 : i64
  %c64 = arith.constant 64 : i64
  %x = inlay.operand input "x" sizes [%c64, %c64] strides [%c64, %c1] alignment 16 : !x
  %tile = inlay.alloc "tile" : !tile
  %landed = inlay.alloc "landed" {arrivals = 1} : !barrier
  %rows = inlay.splat %c1 : tensor<32x1xi64>
  inlay.gather_in %x[%rows : tensor<32x1xi64>], %tile, %landed : !x, !tile, !barrier
}
