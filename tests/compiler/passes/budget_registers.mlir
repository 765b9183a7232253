// PASSES: budget-registers

// CHECK: "rest" attributes {registers = array<i64: 232, 232, 40>}
inlay.kernel "rest" {
  %three = arith.constant 3 : i64
  %warpgroup = inlay.axis warpgroup "warpgroup" size %three
  inlay.role 2 to 3 registers 40 { inlay.wgmma_wait 0 }
}

// -----
// Two warpgroups start with all that a thread can use.
// CHECK: inlay.kernel "two" {
inlay.kernel "two" {
  %two = arith.constant 2 : i64
  %warpgroup = inlay.axis warpgroup "warpgroup" size %two
  inlay.role 1 to 2 registers 40 { inlay.wgmma_wait 0 }
}

// -----
// CHECK: error: {{.*}} the warpgroups need 256 + 256 + 24 = 536 registers a thread, and 3 warpgroups share 504
inlay.kernel "greedy" {
  %three = arith.constant 3 : i64
  %warpgroup = inlay.axis warpgroup "warpgroup" size %three
  inlay.role 0 to 2 registers 256 { inlay.wgmma_wait 0 }
}

// -----
// CHECK: error: input:7: warpgroup 1 asks for 48 registers here and for 40 at input:6
inlay.kernel "undecided" {
  %three = arith.constant 3 : i64
  %warpgroup = inlay.axis warpgroup "warpgroup" size %three
  inlay.role 0 to 2 registers 40 { inlay.wgmma_wait 0 }
  inlay.role 1 to 3 registers 48 { inlay.wgmma_wait 0 }
}

// -----
// CHECK: error: {{.*}} one wgmma, at launch, need 154 registers a thread and warpgroup 0 has 128
!a = !inlay.ref<shared, 64x64xf16, swizzle 128>
!b = !inlay.ref<shared, 64x256xf16, swizzle 128>
!sums = !inlay.ref<accumulator, 64x256xf32>
inlay.kernel "entry" {
  %four = arith.constant 4 : i64
  %warpgroup = inlay.axis warpgroup "warpgroup" size %four
  %a = inlay.alloc "a" : !a
  %b = inlay.alloc "b" : !b
  %sums = inlay.alloc "sums" : !sums
  inlay.role 0 to 1 registers 240 { inlay.wgmma %sums, %a, %b : !sums, !a, !b }
}
