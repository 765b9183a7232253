// PASSES: infer-layouts reserve-exchange

!ref = !inlay.ref<shared, 64x16xf32>
!tile = tensor<64x16xf32>

// A transposition only renames dimensions, and a row of an accumulator stays within one warp.
// CHECK-LABEL: "free"
// CHECK-NOT: exchange
// CHECK-NOT: via
inlay.kernel "free" {
  %buffer = inlay.alloc "buffer" : !ref
  %loaded = inlay.load %buffer : !ref -> !tile
  %x = inlay.require_layout accumulator %loaded : !tile
  %turned = inlay.rearrange %x offset 0 strides [1, 16] : !tile to tensor<16x64xf32>
  %rows = inlay.reduce max %turned along [0] : tensor<16x64xf32> to tensor<64xf32>
  %spread = inlay.rearrange %rows offset 0 strides [1, 0] : tensor<64xf32> to !tile
  %y = arith.subf %x, %spread : !tile
}

// -----
!ref = !inlay.ref<shared, 64x16xf32>
!tile = tensor<64x16xf32>

// Four warps' partial sums of 16 columns are the larger need.
// CHECK-LABEL: "across"
// CHECK-NEXT: %[[E:.*]] = inlay.alloc "exchange" : !inlay.ref<shared, 2x256xi8>
// CHECK: inlay.reduce sum %{{.*}} along [0] via %[[E]]
// CHECK: inlay.reduce min %{{.*}} along [0, 1] via %[[E]]
// CHECK: inlay.iota 1
// CHECK: inlay.inline_ptx "popc.b32 $0, $1;"
inlay.kernel "across" {
  %two = arith.constant 2 : i64
  %warpgroup = inlay.axis warpgroup "warpgroup" size %two
  %buffer = inlay.alloc "buffer" : !ref
  %x = inlay.load %buffer : !ref -> !tile
  %columns = inlay.reduce sum %x along [0] : !tile to tensor<16xf32>
  %all = inlay.reduce min %x along [0, 1] : !tile to f32
  %count = inlay.iota 1 : tensor<4x4xi32>
  %ones = inlay.inline_ptx "popc.b32 $0, $1;" (%count) : (tensor<4x4xi32>) -> tensor<4x4xi32>
}
