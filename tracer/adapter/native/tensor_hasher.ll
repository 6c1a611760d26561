; Adds the records of tensors that have the same layout as in the call before. tensor_hasher.py describes the table.

%Tensor = type { ptr, i32, i32, i32, i32, ptr, ptr, i64 } ; DLTensor, with its data type as one word.
%Entry = type { i64, i64, i64, i64, [2 x i64], i64, i64 }

declare i64 @llvm.bswap.i64(i64)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

; The DLTensor of a value, or null.
define internal ptr @tensor_of(ptr %value) {
  %type = load i32, ptr %value
  %pointer.at = getelementptr %Any, ptr %value, i64 0, i32 2
  %pointer = load ptr, ptr %pointer.at
  %past.header = getelementptr i8, ptr %pointer, i64 24
  %is.object = icmp eq i32 %type, 70 ; kTVMFFITensor
  %is.bare = icmp eq i32 %type, 7 ; kTVMFFIDLTensorPtr
  %bare = select i1 %is.bare, ptr %pointer, ptr null
  %tensor = select i1 %is.object, ptr %past.header, ptr %bare
  ret ptr %tensor
}

; A hash of its type and shape. It is 0 unless it is a contiguous tensor in the CPU's memory, of whole bytes.
define internal i64 @layout_of(ptr %tensor) {
entry:
  %is.none = icmp eq ptr %tensor, null
  br i1 %is.none, label %unfit, label %header

header:
  %fields = load %Tensor, ptr %tensor
  %device = extractvalue %Tensor %fields, 1
  %rank.narrow = extractvalue %Tensor %fields, 3
  %type = extractvalue %Tensor %fields, 4
  %shape = extractvalue %Tensor %fields, 5
  %strides = extractvalue %Tensor %fields, 6
  %rank = sext i32 %rank.narrow to i64
  %seed = zext i32 %type to i64
  %odd.bits = and i32 %type, 1792 ; The low three bits of its second byte, which counts the bits.
  %is.whole = icmp eq i32 %odd.bits, 0
  %is.on.cpu = icmp eq i32 %device, 1
  %is.fit = and i1 %is.whole, %is.on.cpu
  %has.strides = icmp ne ptr %strides, null
  br i1 %is.fit, label %axes, label %unfit

axes:
  %left = phi i64 [ %rank, %header ], [ %axis, %next ]
  %hash = phi i64 [ %seed, %header ], [ %hash.next, %next ]
  %dense = phi i64 [ 1, %header ], [ %dense.next, %next ]
  %is.done = icmp sle i64 %left, 0
  br i1 %is.done, label %done, label %extent

extent:
  %axis = sub i64 %left, 1
  %size.at = getelementptr i64, ptr %shape, i64 %axis
  %size = load i64, ptr %size.at
  %is.long = icmp ne i64 %size, 1
  %stride.matters = and i1 %has.strides, %is.long
  br i1 %stride.matters, label %stride, label %next

stride:
  %step.at = getelementptr i64, ptr %strides, i64 %axis
  %step = load i64, ptr %step.at
  %is.dense = icmp eq i64 %step, %dense
  br i1 %is.dense, label %next, label %unfit

next:
  %dense.next = mul i64 %dense, %size
  %spread = mul i64 %hash, -7046029254386353131
  %high = lshr i64 %spread, 29
  %folded = xor i64 %spread, %high
  %hash.next = add i64 %folded, %size
  br label %axes

done:
  %shifted = shl i64 %hash, 1
  %nonzero = or i64 %shifted, 1
  ret i64 %nonzero

unfit:
  ret i64 0
}

; The head for a tensor whose content has changed, or 0 if Python must decide.
define internal i64 @head_for(ptr %cursor, %Entry %known, ptr %data, [2 x i64] %fingerprint) {
entry:
  %size = extractvalue %Entry %known, 1
  %mode = extractvalue %Entry %known, 2
  %slot.head = extractvalue %Entry %known, 3
  %last.at = getelementptr %Cursor, ptr %cursor, i64 0, i32 9
  %last.extra.at = getelementptr i64, ptr %last.at, i64 2
  switch i64 %mode, label %ask [ i64 1, label %compare  i64 2, label %hashed ]

compare:
  %last = load [2 x i64], ptr %last.at
  %is.last = call i1 @are_equal([2 x i64] %last, [2 x i64] %fingerprint)
  br i1 %is.last, label %kept, label %check

check:
  %words = load %Cursor, ptr %cursor
  %values = extractvalue %Cursor %words, 5
  %start = extractvalue %Cursor %words, 6
  %capacity = extractvalue %Cursor %words, 7
  %allowance = extractvalue %Cursor %words, 8
  %end = add i64 %start, %size
  %has.room = icmp slt i64 %end, %capacity
  %is.allowed = icmp sle i64 %size, %allowance
  %fits = and i1 %has.room, %is.allowed
  br i1 %fits, label %copy, label %ask

copy:
  %destination = getelementptr i8, ptr %values, i64 %start
  call void @llvm.memcpy.p0.p0.i64(ptr %destination, ptr %data, i64 %size, i1 false)
  %padded = add i64 %end, 15
  %aligned = and i64 %padded, -16
  %bytes.at = getelementptr %Cursor, ptr %cursor, i64 0, i32 6
  store i64 %aligned, ptr %bytes.at
  %allowance.left = sub i64 %allowance, %size
  %allowance.at = getelementptr %Cursor, ptr %cursor, i64 0, i32 8
  store i64 %allowance.left, ptr %allowance.at
  %new.extra = add i64 %start, 1
  store [2 x i64] %fingerprint, ptr %last.at
  store i64 %new.extra, ptr %last.extra.at
  br label %kept

kept:
  %extra = load i64, ptr %last.extra.at
  %extra.shifted = shl i64 %extra, 32
  %head = or i64 %slot.head, %extra.shifted
  ret i64 %head

hashed:
  ret i64 %slot.head

ask:
  ret i64 0
}

define internal i1 @are_equal([2 x i64] %a, [2 x i64] %b) {
  %a.0 = extractvalue [2 x i64] %a, 0
  %a.1 = extractvalue [2 x i64] %a, 1
  %b.0 = extractvalue [2 x i64] %b, 0
  %b.1 = extractvalue [2 x i64] %b, 1
  %first = icmp eq i64 %a.0, %b.0
  %second = icmp eq i64 %a.1, %b.1
  %both = and i1 %first, %second
  ret i1 %both
}

; Whether it has added the record of this value.
define internal i1 @add(ptr %cursor, ptr %xxh3, ptr %entry.at, ptr %value) {
entry:
  %known = load %Entry, ptr %entry.at
  %known.layout = extractvalue %Entry %known, 0
  %tensor = call ptr @tensor_of(ptr %value)
  %layout = call i64 @layout_of(ptr %tensor)
  %next.at = getelementptr %Cursor, ptr %cursor, i64 0, i32 1
  %next = load i64, ptr %next.at
  %capacity.at = getelementptr %Cursor, ptr %cursor, i64 0, i32 2
  %capacity = load i64, ptr %capacity.at
  %has.room = icmp slt i64 %next, %capacity
  %is.fit = icmp ne i64 %layout, 0
  %is.alike = icmp eq i64 %layout, %known.layout
  %is.known = and i1 %is.fit, %is.alike
  %can.add = and i1 %has.room, %is.known
  br i1 %can.add, label %hash, label %left

hash:
  %fields = load %Tensor, ptr %tensor
  %base = extractvalue %Tensor %fields, 0
  %offset = extractvalue %Tensor %fields, 7
  %data = getelementptr i8, ptr %base, i64 %offset
  %size = extractvalue %Entry %known, 1
  %halves = call { i64, i64 } %xxh3(ptr %data, i64 %size)
  ; Its canonical form is big-endian.
  %low = extractvalue { i64, i64 } %halves, 0
  %high = extractvalue { i64, i64 } %halves, 1
  %first = call i64 @llvm.bswap.i64(i64 %high)
  %second = call i64 @llvm.bswap.i64(i64 %low)
  %half = insertvalue [2 x i64] zeroinitializer, i64 %first, 0
  %fingerprint = insertvalue [2 x i64] %half, i64 %second, 1
  %known.fingerprint = extractvalue %Entry %known, 4
  %known.head = extractvalue %Entry %known, 5
  %is.same = call i1 @are_equal([2 x i64] %known.fingerprint, [2 x i64] %fingerprint)
  br i1 %is.same, label %write, label %changed

changed:
  %new.head = call i64 @head_for(ptr %cursor, %Entry %known, ptr %data, [2 x i64] %fingerprint)
  %is.undecided = icmp eq i64 %new.head, 0
  br i1 %is.undecided, label %left, label %write

write:
  %head = phi i64 [ %known.head, %hash ], [ %new.head, %changed ]
  %fingerprint.at = getelementptr %Entry, ptr %entry.at, i64 0, i32 4
  store [2 x i64] %fingerprint, ptr %fingerprint.at
  %head.at = getelementptr %Entry, ptr %entry.at, i64 0, i32 5
  store i64 %head, ptr %head.at
  %records = load ptr, ptr %cursor
  %record = getelementptr %Record, ptr %records, i64 %next
  store [2 x i64] %fingerprint, ptr %record
  %record.head = getelementptr %Record, ptr %records, i64 %next, i32 2
  store atomic i64 %head, ptr %record.head release, align 8
  %advanced = add i64 %next, 1
  store i64 %advanced, ptr %next.at
  ret i1 true

left:
  ret i1 false
}

; Takes a table and as many values as it has entries. Marks those that it leaves to Python, and returns their number.
; From a tuple on it leaves all, since the positions of the rest depend on what that holds.
define i32 @__tvm_ffi_add_all(ptr %self, ptr %arguments, i32 %count.narrow, ptr %result) {
entry:
  %count = sext i32 %count.narrow to i64
  %table.at = getelementptr %Any, ptr %arguments, i64 0, i32 2
  %table = load ptr, ptr %table.at
  %cursor = load ptr, ptr %table
  %xxh3.at = getelementptr ptr, ptr %table, i64 1
  %xxh3 = load ptr, ptr %xxh3.at
  br label %values

values:
  %at = phi i64 [ 1, %entry ], [ %following, %mark ]
  %left = phi i64 [ 0, %entry ], [ %left.next, %mark ]
  %was.nested = phi i1 [ false, %entry ], [ %is.nested, %mark ]
  %is.done = icmp sge i64 %at, %count
  br i1 %is.done, label %done, label %look

look:
  %value = getelementptr %Any, ptr %arguments, i64 %at
  %entry.at = getelementptr %Entry, ptr %table, i64 %at
  %type = load i32, ptr %value
  %is.array = icmp eq i32 %type, 71 ; kTVMFFIArray
  %is.nested = or i1 %was.nested, %is.array
  br i1 %is.nested, label %mark, label %try

try:
  %was.added = call i1 @add(ptr %cursor, ptr %xxh3, ptr %entry.at, ptr %value)
  br label %mark

mark:
  %is.added = phi i1 [ false, %look ], [ %was.added, %try ]
  %is.left = select i1 %is.added, i64 0, i64 1
  %left.at = getelementptr %Entry, ptr %table, i64 %at, i32 6
  store i64 %is.left, ptr %left.at
  %left.next = add i64 %left, %is.left
  %following = add i64 %at, 1
  br label %values

done:
  %answer = insertvalue %Any { i32 1, i32 0, i64 0 }, i64 %left, 2
  store %Any %answer, ptr %result
  ret i32 0
}

define i32 @__tvm_ffi_layout(ptr %self, ptr %arguments, i32 %count, ptr %result) {
  %tensor = call ptr @tensor_of(ptr %arguments)
  %layout = call i64 @layout_of(ptr %tensor)
  %answer = insertvalue %Any { i32 1, i32 0, i64 0 }, i64 %layout, 2
  store %Any %answer, ptr %result
  ret i32 0
}
