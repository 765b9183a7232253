// PASSES: infer-layouts

!sums = !inlay.ref<accumulator, 64x16xf32>
!buffer = !inlay.ref<shared, 64x16xf32>
!tile = tensor<64x16xf32>

// CHECK-DAG: #[[ACC:layout[0-9]*]] = #inlay.layout<registers [(2, 1, 1), (2, 0, 8), (2, 1, 8)] lanes [(4, 1, 2), (8, 0, 1)] warps [(4, 0, 16)]>
// CHECK-DAG: #[[ROWS:layout[0-9]*]] = #inlay.layout<registers [(4, 1, 1), (2, 0, 32)] lanes [(4, 1, 4), (8, 0, 1)] warps [(4, 0, 8)]>
inlay.kernel "spreads" {
  %n = inlay.scalar "n" : i64
  %x = inlay.scalar "x" : f32
  %sums = inlay.alloc "sums" : !sums
  %buffer = inlay.alloc "buffer" : !buffer
  // One filled tile serves two layouts.
  // CHECK-DAG: inlay.splat {{.*}} #[[ACC]]>
  // CHECK-DAG: inlay.splat {{.*}} #[[ROWS]]>
  %filled = inlay.splat %x : !tile
  inlay.store %filled, %buffer : !tile, !buffer

  // The accumulator's layout reaches back through a carry to a load.
  // CHECK: inlay.load {{.*}}shared{{.*}} #[[ACC]]>
  // CHECK: scf.for {{.*}} #[[ACC]]>)
  %bias = inlay.load %buffer : !buffer -> !tile
  %total = scf.for %i = %n to %n step %n iter_args(%carry = %bias) -> !tile : i64 {
    %next = arith.addf %carry, %filled : !tile
    scf.yield %next : !tile
  }
  inlay.store %total, %sums : !tile, !sums

  // CHECK: inlay.load {{.*}} #[[ROWS]]>
  // CHECK-NOT: inlay.require_layout
  %apart = inlay.load %buffer : !buffer -> !tile
  %asked = inlay.require_layout coalesced %apart : !tile
  inlay.store %asked, %buffer : !tile, !buffer
}

// -----
// CHECK: error: input:7: this tile needs the coalesced layout, but it meets one that has the accumulator layout from input:5; pass one of them through convert_layout()
inlay.kernel "conflict" {
  %sums = inlay.alloc "sums" : !inlay.ref<accumulator, 64x8xf32>
  %a = inlay.load %sums : !inlay.ref<accumulator, 64x8xf32> -> tensor<64x8xf32>
  %b = arith.negf %a : tensor<64x8xf32>
  %c = inlay.require_layout coalesced %b : tensor<64x8xf32>
}
