; What the other files share. store/format/call_log.py describes the records, and store/files/call_segments.py the cursor.

%Any = type { i32, i32, i64 } ; TVMFFIAny: a type index, padding, and the value.
%Record = type { i64, i64, i64 }
%Cursor = type {
  ptr, ; 0 ADDRESS
  i64, ; 1 NEXT
  i64, ; 2 CAPACITY
  i64, ; 3 OPEN
  i64, ; 4 ORIGIN
  ptr, ; 5 VALUES_ADDRESS
  i64, ; 6 VALUE_BYTES
  i64, ; 7 VALUE_CAPACITY
  i64, ; 8 ALLOWANCE
  [3 x i64] ; 9 The fingerprint of the values that native code kept last, and the extra that refers to them.
}
