; An instrument for TVM's virtual machine. It adds a record to the call log as each kernel begins, and the time as it ends.

; The cursor, or null while nothing is logged; the Python function that helps; the id of the clock; and a hash table from
; the address of a name to the head of its records, which is 0 for a function that is not logged.
%State = type { ptr, ptr, i64, [2048 x [2 x i64]] }

declare i32 @clock_gettime(i32, ptr)
declare void @free(ptr)
declare i32 @TVMFFIFunctionCall(ptr, ptr, i32, ptr)
declare i32 @TVMFFIFunctionCreate(ptr, ptr, ptr, ptr)

; In nanoseconds since the run began.
define internal i64 @now(ptr %state, ptr %cursor) {
  %time = alloca [2 x i64]
  %id.at = getelementptr %State, ptr %state, i64 0, i32 2
  %id.word = load i64, ptr %id.at
  %id = trunc i64 %id.word to i32
  call i32 @clock_gettime(i32 %id, ptr %time)
  %seconds = load i64, ptr %time
  %fraction.at = getelementptr i64, ptr %time, i64 1
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %absolute = add i64 %whole, %fraction
  %origin.at = getelementptr %Cursor, ptr %cursor, i64 0, i32 4
  %origin = load i64, ptr %origin.at
  %now = sub i64 %absolute, %origin
  ret i64 %now
}

; Its arguments are the function, its name, whether it is yet to run, and others.
define internal i32 @instrument(ptr %state, ptr %arguments, i32 %count, ptr %result) {
entry:
  %request = alloca [3 x %Any]
  %name.argument = getelementptr %Any, ptr %arguments, i64 1
  %name.at = getelementptr %Any, ptr %arguments, i64 1, i32 2
  %name = load i64, ptr %name.at
  %before.at = getelementptr %Any, ptr %arguments, i64 2, i32 2
  %before.word = load i64, ptr %before.at
  %before = icmp ne i64 %before.word, 0
  %spread = mul i64 %name, -7046029254386353131
  %home = lshr i64 %spread, 53
  br label %start

start:
  %cursor = load ptr, ptr %state
  %is.off = icmp eq ptr %cursor, null
  br i1 %is.off, label %done, label %probe

probe:
  %slot = phi i64 [ %home, %start ], [ %following, %collision ]
  %key.at = getelementptr %State, ptr %state, i64 0, i32 3, i64 %slot, i64 0
  %key = load i64, ptr %key.at
  %is.known = icmp eq i64 %key, %name
  br i1 %is.known, label %known, label %collision

collision:
  %incremented = add i64 %slot, 1
  %following = and i64 %incremented, 2047
  %is.free = icmp eq i64 %key, 0
  br i1 %is.free, label %ask, label %probe

; Python gets the name, its slot and the state. It puts the head into the slot, and makes room in the log.
ask:
  %name.copy = load %Any, ptr %name.argument
  store %Any %name.copy, ptr %request
  %slot.argument = insertvalue %Any { i32 1, i32 0, i64 0 }, i64 %slot, 2
  %slot.at = getelementptr %Any, ptr %request, i64 1
  store %Any %slot.argument, ptr %slot.at
  %address = ptrtoint ptr %state to i64
  %state.argument = insertvalue %Any { i32 1, i32 0, i64 0 }, i64 %address, 2
  %state.at = getelementptr %Any, ptr %request, i64 2
  store %Any %state.argument, ptr %state.at
  store i64 %name, ptr %key.at
  %helper.at = getelementptr %State, ptr %state, i64 0, i32 1
  %helper = load ptr, ptr %helper.at
  %status = call i32 @TVMFFIFunctionCall(ptr %helper, ptr %request, i32 3, ptr %result)
  %has.raised = icmp ne i32 %status, 0
  br i1 %has.raised, label %raised, label %start

raised:
  store i64 0, ptr %key.at
  ret i32 %status

known:
  %head.at = getelementptr i64, ptr %key.at, i64 1
  %head = load i64, ptr %head.at
  %is.ignored = icmp eq i64 %head, 0
  br i1 %is.ignored, label %done, label %check

check:
  %next.at = getelementptr %Cursor, ptr %cursor, i64 0, i32 1
  %next = load i64, ptr %next.at
  %capacity.at = getelementptr %Cursor, ptr %cursor, i64 0, i32 2
  %capacity = load i64, ptr %capacity.at
  %is.full = icmp sge i64 %next, %capacity
  %needs.room = and i1 %before, %is.full
  br i1 %needs.room, label %ask, label %clock

clock:
  %now = call i64 @now(ptr %state, ptr %cursor)
  %records = load ptr, ptr %cursor
  %open.at = getelementptr %Cursor, ptr %cursor, i64 0, i32 3
  %open = load i64, ptr %open.at
  br i1 %before, label %begin, label %end

begin:
  %distance = sub i64 %next, %open
  %extra = shl i64 %distance, 32
  %new.head = or i64 %head, %extra
  %started.at = getelementptr %Record, ptr %records, i64 %next, i32 0
  store i64 %now, ptr %started.at
  %new.head.at = getelementptr %Record, ptr %records, i64 %next, i32 2
  store atomic i64 %new.head, ptr %new.head.at release, align 8
  store i64 %next, ptr %open.at
  %advanced = add i64 %next, 1
  store i64 %advanced, ptr %next.at
  ; The first write to a page takes a fault, which must not count as the kernel's time.
  %now.again = call i64 @now(ptr %state, ptr %cursor)
  store i64 %now.again, ptr %started.at
  br label %done

end:
  %ended.at = getelementptr %Record, ptr %records, i64 %open, i32 1
  store i64 %now, ptr %ended.at
  %open.head.at = getelementptr %Record, ptr %records, i64 %open, i32 2
  %open.head = load i64, ptr %open.head.at
  %back = lshr i64 %open.head, 32
  %caller = sub i64 %open, %back
  store i64 %caller, ptr %open.at
  br label %done

done:
  ret i32 0
}

; Takes the address of a state from calloc, and returns the instrument, which owns that state.
define i32 @__tvm_ffi_create(ptr %self, ptr %arguments, i32 %count, ptr %result) {
  %state.at = getelementptr %Any, ptr %arguments, i64 0, i32 2
  %state = load ptr, ptr %state.at
  store %Any { i32 68, i32 0, i64 0 }, ptr %result ; 68 is kTVMFFIFunction.
  %handle.at = getelementptr %Any, ptr %result, i64 0, i32 2
  %status = call i32 @TVMFFIFunctionCreate(ptr %state, ptr @instrument, ptr @free, ptr %handle.at)
  ret i32 %status
}
