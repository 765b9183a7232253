// PASSES: infer-layouts plan-shared-memory lower-to-threads

!x = !inlay.ref<global, ?xf32>
!part = !inlay.ref<global, 512xf32>

// A tile becomes each thread's four elements, in one masked access.
// CHECK-LABEL: llvm.func ptx_kernelcc @inlay_tiles(%{{.*}}: i64, %{{.*}}: i64)
// CHECK: "mov.b32 $0, 0; {{.*}} @$5 ld.global.v4.b32 {$0, $1, $2, $3}, [$4+0];"
// CHECK-COUNT-4: arith.negf %{{.*}} : f32
// CHECK: "@$5 st.global.v4.b32 [$0+0], {$1, $2, $3, $4};"
inlay.kernel "tiles" {
  %one = arith.constant 1 : i64
  %size = arith.constant 512 : i64
  %n = inlay.extent "n" multiple_of 4 max 4096
  %x = inlay.operand in_out "x" sizes [%n] strides [%one] alignment 16 : !x
  %part = inlay.slice %x dim 0 from %size size %size : !x -> !part
  %v = inlay.load %part : !part -> tensor<512xf32>
  %negated = arith.negf %v : tensor<512xf32>
  inlay.store %negated, %part : tensor<512xf32>, !part
}

// -----
// What is proved small is counted and divided in 32 bits, and the rest guards its divisor.
// CHECK-LABEL: @inlay_narrow
// CHECK: scf.for {{.*}} : i32 {
// CHECK: arith.divui {{.*}} : i32
// CHECK: arith.select
// CHECK: arith.divsi {{.*}} : i64
inlay.kernel "narrow" {
  %one = arith.constant 1 : i64
  %sms = inlay.sm_count
  %any = inlay.scalar "any" : i64
  scf.for %i = %one to %sms step %one : i64 {
    %small = inlay.divide quotient %i, %sms : i64
    %wide = inlay.divide quotient %i, %any : i64
  }
}

// -----
!a = !inlay.ref<shared, 64x32xbf16, swizzle 64>
!b = !inlay.ref<shared, 32x8xbf16, swizzle 16>
!sums = !inlay.ref<accumulator, 64x8xf32>

// CHECK-LABEL: @inlay_wgmma
// CHECK: ".reg .f32 %acc0_<4>;"
// CHECK: "wgmma.fence.sync.aligned;"
// CHECK-COUNT-2: "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%acc0_0, %acc0_1, %acc0_2, %acc0_3}, $0, $1, 1, 1, 1, 0, 1;"
// CHECK-NEXT: "wgmma.commit_group.sync.aligned;"
inlay.kernel "wgmma" {
  %a = inlay.alloc "a" : !a
  %b = inlay.alloc "b" : !b
  %sums = inlay.alloc "sums" : !sums
  inlay.wgmma %sums, %a, %b : !sums, !a, !b
}

// -----
!flag = !inlay.ref<global, !inlay.semaphore>

// Between ranks everything is at system scope, and a peer is touched only once it has entered.
// CHECK-LABEL: @inlay_peers
// CHECK: "//inlay.launched;
// CHECK: "st.relaxed.sys.global.b64
// CHECK: "ld.acquire.sys.global.b64
// CHECK: red.release.sys.global.add.u32
// CHECK: "ld.acquire.sys.global.b32
// CHECK: %globaltimer
// CHECK-NOT: trap
// CHECK: atom.acq_rel.gpu.global.inc.u32
inlay.kernel "peers" {
  %one = arith.constant 1 : i64
  %two = arith.constant 2 : i64
  %count = arith.constant 1 : i32
  %flag = inlay.semaphores "flag" : !flag
  %rank = inlay.axis rank "rank" size %two
  %theirs = inlay.remote %flag on %one : !flag -> !flag
  inlay.signal %theirs, %count : !flag
  inlay.await %flag, %count : !flag
}
