// A kernel, and what it declares to the host.

def Inlay_KernelOp : Inlay_BodyOp<"kernel", [IsolatedFromAbove, NoTerminator]> {
  let summary = "The program that every warpgroup of a launch runs";
  let description = [{
    `format` is the version of the stored form, and only IR as recorded has it. Passes add
    `shared_bytes`, and `registers`: each warpgroup's budget, when they trade registers. A plain
    kernel also gets its plan: the `width` of its program in warpgroups, and if it has a producer,
    the `stages` of its rings and its `occupancy` in CTAs.
  }];
  let arguments = (ins StrAttr:$label, OptionalAttr<I64Attr>:$format,
                       OptionalAttr<I64Attr>:$shared_bytes,
                       OptionalAttr<DenseI64ArrayAttr>:$registers,
                       OptionalAttr<I64Attr>:$width, OptionalAttr<I64Attr>:$stages,
                       OptionalAttr<I64Attr>:$occupancy);
  let assemblyFormat = "$label attr-dict-with-keyword $body_region";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// The warpgroup, cluster or rank axis; null when there is none.
    AxisOp axis(Level level);
    /// Its size; 1 when there is none.
    int64_t axis_size(Level level);
    /// The warpgroups that act as one: what the other ops' descriptions call a warpgroup.
    int64_t program_width() { return static_cast<int64_t>(getWidth().value_or(1)); }
    bool has_producer() { return getStages().has_value(); }
    /// All of a CTA's.
    int64_t warpgroups();
    /// The registers that each thread starts with.
    int64_t entry_registers();
  }];
  let hasVerifier = 0;
}

def Inlay_ExtentOp : Inlay_Op<"extent", [Declaration]> {
  let summary = "A size or stride that the launch's tensors decide";
  let description = "All ranks have the same value, unless it is `by_rank`.";
  let arguments = (ins StrAttr:$label, I64Attr:$multiple_of, I64Attr:$max, UnitAttr:$by_rank);
  let results = (outs I64:$result);
  let assemblyFormat = "$label `multiple_of` $multiple_of `max` $max attr-dict";
}

def Inlay_SmCountOp : Inlay_Op<"sm_count", [Pure]> {
  let summary = "The SMs that the launch may use, the same on every rank";
  let results = (outs I64:$result);
}

def Inlay_OperandOp : Inlay_Op<"operand", [Declaration, SameVariadicOperandSize]> {
  let summary = "A tensor in global memory";
  let description = [{
    One that is written overlaps no other, except that it may be exactly those named by `in_place`.

    With a `table`, a launch passes that many tensors of one layout. The first two dimensions are
    then not theirs: in long and in short steps, they span memory from the lowest of those tensors.

    Scratch that `is_inbox` holds zeros between launches. Only such takes `send` and `receive`.
  }];
  let arguments = (ins Inlay_Access:$access, StrAttr:$label, Variadic<I64>:$sizes,
                       Variadic<I64>:$strides, I64Attr:$alignment,
                       OptionalAttr<I64Attr>:$sharded_dim, UnitAttr:$is_unsigned,
                       OptionalAttr<StrArrayAttr>:$in_place, OptionalAttr<I64Attr>:$table,
                       UnitAttr:$is_inbox);
  let results = (outs Inlay_RefType:$result);
  let assemblyFormat = [{
    $access $label `sizes` `[` $sizes `]` `strides` `[` $strides `]` `alignment` $alignment
    attr-dict `:` qualified(type($result))
  }];
  let extraClassDeclaration = [{
    /// The operands that `in_place` names; null for a name that none has.
    ::llvm::SmallVector<OperandOp, 2> in_place_operands();
    /// Those that come before a tensor's own.
    int64_t hidden_dims() { return getTable() ? 2 : 0; }
  }];
}

def Inlay_TableOffsetOp : Inlay_Op<"table_offset", [Pure]> {
  let summary = "How many bytes a tensor of a table lies after the lowest";
  let arguments = (ins Names:$table, I64:$position);
  let results = (outs I64:$result);
}

def Inlay_ScalarOp : Inlay_Op<"scalar", [Declaration]> {
  let summary = "A number that the launch passes by value";
  let arguments = (ins StrAttr:$label, UnitAttr:$is_unsigned);
  let results = (outs Inlay_Scalar:$result);
  let assemblyFormat = "$label attr-dict `:` type($result)";
}

def Inlay_SemaphoresOp : Inlay_Op<"semaphores", [Declaration]> {
  let summary = "An array of semaphores; each rank has its own";
  let description = "It has `sizes`, one for each dimension, only if its type has a dynamic one.";
  let arguments = (ins StrAttr:$label, Variadic<I64>:$sizes);
  let results = (outs Inlay_RefType:$result);
  let assemblyFormat = "$label (`sizes` `[` $sizes^ `]`)? attr-dict `:` qualified(type($result))";
}

def Inlay_AxisOp : Inlay_Op<"axis", [Declaration]> {
  let summary = "An axis of the launch, and this warpgroup's index along it";
  let description = [{
    Grid axes count clusters; there may be several, and the last varies fastest. Each other level
    has at most one axis, of a constant size.
  }];
  let arguments = (ins Inlay_Level:$level, StrAttr:$label, I64:$size);
  let results = (outs I64:$index);
  let assemblyFormat = "$level $label `size` $size attr-dict";
}

def Inlay_BoundedOp : Inlay_Op<"bounded", [Pure, Derived]> {
  let summary = "An index that stands in for an axis's, and so is known to be from 0 to `size - 1`";
  let arguments = (ins I64:$index, I64:$size);
  let results = (outs I64:$result);
}

def Inlay_OverridePlanOp : Inlay_Op<"override_plan", [Declaration]> {
  let summary = "The author's choices for a plain kernel; 0 leaves one to the compiler";
  let arguments = (ins I64Attr:$warpgroups, I64Attr:$stages);
  let assemblyFormat = "`warpgroups` $warpgroups `stages` $stages attr-dict";
}

def Inlay_IsProducerOp : Inlay_Op<"is_producer", [Pure, Derived]> {
  let summary = "Whether this is the warpgroup that fetches for a plain kernel's program";
  let description = "Its one use is the branch that ends the kernel. Each arm is a team to itself.";
  let results = (outs I1:$result);
}

def Inlay_RoleOp : Inlay_BodyOp<"role", [NoTerminator, RecursiveMemoryEffects]> {
  let summary = "Code that only warpgroups `begin` to `end - 1` run";
  let description = [{
    `registers` asks for that many registers a thread, for those warpgroups and the whole kernel.
  }];
  let arguments = (ins I64Attr:$begin, I64Attr:$end, OptionalAttr<I64Attr>:$registers);
  let assemblyFormat = [{
    $begin `to` $end (`registers` $registers^)? attr-dict-with-keyword $body_region
  }];
  let extraClassDeclaration = [{
    bool includes(int64_t warpgroup) {
      return getBeginAttr().getInt() <= warpgroup && warpgroup < getEndAttr().getInt();
    }
  }];
}

def Inlay_SetRegistersOp : Inlay_Op<"set_registers", [Derived]> {
  let summary = "Gives registers to the block's pool, or waits to take them from it";
  let arguments = (ins I64Attr:$count);
}
