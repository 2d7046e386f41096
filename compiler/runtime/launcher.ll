; The one native entry point for every kernel, called by CPython as a METH_FASTCALL function.
; Its `self` is an int64 array that holds a %Plan. `launcher.py` writes plans.

; The start of a NumPy array object after its header: data, rank, shape, strides, base, dtype, flags.
%Array = type { [$HEADER x i8], ptr, i32, ptr, ptr, ptr, ptr, i32 }
; dtype, rank, shape, strides in bytes, flags that must be set, whether strides matter,
; the argument that holds it (for an output that overwrites an input, that input), and the memory
; handler to allocate it with, if not the current one
%Param = type { ptr, i64, ptr, ptr, i64, i64, i64, ptr }
; A piece of a task: its function, first iteration and count, whether to look at signals after it,
; and whether other cores may help
%Task = type { ptr, i64, i64, i64, i64 }
; inputs, params, %Param list, tasks, %Task list, shared temporaries, their offsets,
; arena bytes, where scratch starts, scratch bytes per thread, whether to release the GIL
%Plan = type { i64, i64, ptr, i64, ptr, i64, ptr, i64, i64, i64, i64 }

; The addresses of numpy.ndarray and of None.
@objects = global [2 x ptr] zeroinitializer

declare ptr @PyDataMem_SetHandler(ptr)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyErr_NoMemory()
declare i32 @PyErr_CheckSignals()
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i8 @PyArray_EquivTypes(ptr, ptr)
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)

define internal ptr @data_of(ptr %array) nounwind {
  %at = getelementptr %Array, ptr %array, i64 0, i32 1
  %data = load ptr, ptr %at
  ret ptr %data
}

define internal i1 @fits(ptr %object, ptr %param_at) nounwind {
entry:
  %param = load %Param, ptr %param_at
  %type_at = getelementptr i8, ptr %object, i64 $TYPE_OFFSET
  %type = load ptr, ptr %type_at
  %ndarray = load ptr, ptr @objects
  %is_array = icmp eq ptr %type, %ndarray
  br i1 %is_array, label %header, label %no
header:
  %array = load %Array, ptr %object
  %rank32 = extractvalue %Array %array, 2
  %shape = extractvalue %Array %array, 3
  %strides = extractvalue %Array %array, 4
  %dtype = extractvalue %Array %array, 6
  %flags32 = extractvalue %Array %array, 7
  %want_dtype = extractvalue %Param %param, 0
  %want_rank = extractvalue %Param %param, 1
  %want_shape = extractvalue %Param %param, 2
  %want_strides = extractvalue %Param %param, 3
  %want_flags = extractvalue %Param %param, 4
  %strided = extractvalue %Param %param, 5
  %rank = zext i32 %rank32 to i64
  %flags = zext i32 %flags32 to i64
  %set = and i64 %flags, %want_flags
  %rank_ok = icmp eq i64 %rank, %want_rank
  %flags_ok = icmp eq i64 %set, %want_flags
  %header_ok = and i1 %rank_ok, %flags_ok
  br i1 %header_ok, label %identical, label %no
identical:
  %same = icmp eq ptr %dtype, %want_dtype
  br i1 %same, label %axes, label %equal
equal:                                        ; an unpickled array has a dtype object of its own
  %equivalent = call i8 @PyArray_EquivTypes(ptr %dtype, ptr %want_dtype)
  %alike = icmp ne i8 %equivalent, 0
  br i1 %alike, label %axes, label %no
axes:
  %i = phi i64 [0, %identical], [0, %equal], [%next, %axis]
  %more = icmp ult i64 %i, %rank
  br i1 %more, label %axis, label %yes
axis:
  %size_at = getelementptr i64, ptr %shape, i64 %i
  %step_at = getelementptr i64, ptr %strides, i64 %i
  %want_size_at = getelementptr i64, ptr %want_shape, i64 %i
  %want_step_at = getelementptr i64, ptr %want_strides, i64 %i
  %size = load i64, ptr %size_at
  %step = load i64, ptr %step_at
  %want_size = load i64, ptr %want_size_at
  %want_step = load i64, ptr %want_step_at
  %size_ok = icmp eq i64 %size, %want_size
  %step_same = icmp eq i64 %step, %want_step
  %moves = mul i64 %size, %strided
  %step_unused = icmp ule i64 %moves, 1
  %step_ok = or i1 %step_same, %step_unused
  %axis_ok = and i1 %size_ok, %step_ok
  %next = add i64 %i, 1
  br i1 %axis_ok, label %axes, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

define internal ptr @new_array(ptr %param_at) nounwind {
entry:
  %param = load %Param, ptr %param_at
  %dtype = extractvalue %Param %param, 0
  %rank = extractvalue %Param %param, 1
  %shape = extractvalue %Param %param, 2
  %strides = extractvalue %Param %param, 3
  %handler = extractvalue %Param %param, 7
  %rank32 = trunc i64 %rank to i32
  %ndarray = load ptr, ptr @objects
  %is_large = icmp ne ptr %handler, null
  br i1 %is_large, label %switch, label %create
switch:
  %theirs = call ptr @PyDataMem_SetHandler(ptr %handler)
  br label %create
create:
  %previous = phi ptr [null, %entry], [%theirs, %switch]
  call void @Py_IncRef(ptr %dtype)
  %array = call ptr @PyArray_NewFromDescr(ptr %ndarray, ptr %dtype, i32 %rank32, ptr %shape, ptr %strides, ptr null, i32 0, ptr null)
  %switched = icmp ne ptr %previous, null
  br i1 %switched, label %switch_back, label %done
switch_back:
  %ours = call ptr @PyDataMem_SetHandler(ptr %previous)
  call void @Py_DecRef(ptr %ours)
  call void @Py_DecRef(ptr %previous)
  br label %done
done:
  ret ptr %array
}

; Finishes the table with the temporaries, and runs the tasks. Returns false with an exception set.
define internal i1 @run_tasks(ptr %plan_at, ptr %table) nounwind {
entry:
  %plan = load %Plan, ptr %plan_at
  %params = extractvalue %Plan %plan, 1
  %task_count = extractvalue %Plan %plan, 3
  %tasks = extractvalue %Plan %plan, 4
  %shared_count = extractvalue %Plan %plan, 5
  %offsets = extractvalue %Plan %plan, 6
  %bytes = extractvalue %Plan %plan, 7
  %scratch_offset = extractvalue %Plan %plan, 8
  %stride = extractvalue %Plan %plan, 9
  %unlock = extractvalue %Plan %plan, 10
  %needs_arena = icmp ne i64 %bytes, 0
  br i1 %needs_arena, label %reserve, label %place
reserve:
  %taken = call ptr @block_malloc(ptr null, i64 %bytes)
  %failed = icmp eq ptr %taken, null
  br i1 %failed, label %out_of_memory, label %place
place:
  %arena = phi ptr [null, %entry], [%taken, %reserve]
  %scratch = getelementptr i8, ptr %arena, i64 %scratch_offset
  %shared = getelementptr ptr, ptr %table, i64 %params
  br label %temporaries
temporaries:
  %i = phi i64 [0, %place], [%next_i, %temporary]
  %more_temporaries = icmp ult i64 %i, %shared_count
  br i1 %more_temporaries, label %temporary, label %ready
temporary:
  %offset_at = getelementptr i64, ptr %offsets, i64 %i
  %offset = load i64, ptr %offset_at
  %address = getelementptr i8, ptr %arena, i64 %offset
  %slot = getelementptr ptr, ptr %shared, i64 %i
  store ptr %address, ptr %slot
  %next_i = add i64 %i, 1
  br label %temporaries
ready:
  %unlocks = icmp ne i64 %unlock, 0
  br i1 %unlocks, label %release_gil, label %each_task
release_gil:
  %saved = call ptr @PyEval_SaveThread()
  br label %each_task
each_task:
  %j = phi i64 [0, %ready], [0, %release_gil], [%next_j, %one_task], [%next_j, %go_on]
  %thread = phi ptr [null, %ready], [%saved, %release_gil], [%thread, %one_task], [%again, %go_on]
  %more_tasks = icmp ult i64 %j, %task_count
  br i1 %more_tasks, label %one_task, label %ran
one_task:
  %task_at = getelementptr %Task, ptr %tasks, i64 %j
  %task = load %Task, ptr %task_at
  %function = extractvalue %Task %task, 0
  %first = extractvalue %Task %task, 1
  %extent = extractvalue %Task %task, 2
  %pause = extractvalue %Task %task, 3
  %spread = extractvalue %Task %task, 4
  call void @run_task(ptr %function, ptr %table, i64 %first, i64 %extent, ptr %scratch, i64 %stride, i64 %spread)
  %next_j = add i64 %j, 1
  %pauses = icmp ne i64 %pause, 0
  br i1 %pauses, label %signals, label %each_task
signals:                                      ; a plan that pauses always releases the GIL
  call void @PyEval_RestoreThread(ptr %thread)
  %status = call i32 @PyErr_CheckSignals()
  %quiet = icmp eq i32 %status, 0
  br i1 %quiet, label %go_on, label %tidy
go_on:
  %again = call ptr @PyEval_SaveThread()
  br label %each_task
ran:
  br i1 %unlocks, label %take_gil, label %tidy
take_gil:
  call void @PyEval_RestoreThread(ptr %thread)
  br label %tidy
tidy:
  %finished = phi i1 [true, %ran], [true, %take_gil], [false, %signals]
  br i1 %needs_arena, label %give_back, label %done
give_back:
  call void @block_free(ptr null, ptr %arena, i64 0)
  br label %done
done:
  ret i1 %finished
out_of_memory:
  %error = call ptr @PyErr_NoMemory()
  ret i1 false
}

; Takes the inputs and then any number of the outputs; it allocates the others. Returns a tuple of
; the outputs, or None if an argument is not what the kernel was compiled for.
define ptr @launch(ptr %self, ptr %args, i64 %given) nounwind {
entry:
  %plan_at = call ptr @data_of(ptr %self)
  %plan = load %Plan, ptr %plan_at
  %inputs = extractvalue %Plan %plan, 0
  %count = extractvalue %Plan %plan, 1
  %params = extractvalue %Plan %plan, 2
  %shared_count = extractvalue %Plan %plan, 5
  %slots = add i64 %count, %shared_count
  %table = alloca ptr, i64 %slots
  %outputs = sub i64 %count, %inputs
  %given_outputs = sub i64 %given, %inputs
  %count_ok = icmp ule i64 %given_outputs, %outputs
  br i1 %count_ok, label %each_argument, label %mismatch
each_argument:
  %i = phi i64 [0, %entry], [%next_i, %accept]
  %more_arguments = icmp ult i64 %i, %given
  br i1 %more_arguments, label %check, label %checked
check:
  %argument_at = getelementptr ptr, ptr %args, i64 %i
  %argument = load ptr, ptr %argument_at
  %param = getelementptr %Param, ptr %params, i64 %i
  %ok = call i1 @fits(ptr %argument, ptr %param)
  br i1 %ok, label %accept, label %mismatch
accept:
  %data = call ptr @data_of(ptr %argument)
  %slot = getelementptr ptr, ptr %table, i64 %i
  store ptr %data, ptr %slot
  %next_i = add i64 %i, 1
  br label %each_argument
checked:
  %results = call ptr @PyTuple_New(i64 %outputs)
  %no_tuple = icmp eq ptr %results, null
  br i1 %no_tuple, label %fail, label %each_output
each_output:
  %j = phi i64 [%inputs, %checked], [%next_j, %collect]
  %more_outputs = icmp ult i64 %j, %count
  br i1 %more_outputs, label %output, label %run
output:
  %holder_at = getelementptr %Param, ptr %params, i64 %j, i32 6
  %holder = load i64, ptr %holder_at
  %was_given = icmp ult i64 %holder, %given
  br i1 %was_given, label %reuse, label %allocate
reuse:
  %old_at = getelementptr ptr, ptr %args, i64 %holder
  %old = load ptr, ptr %old_at
  call void @Py_IncRef(ptr %old)
  br label %collect
allocate:
  %wanted = getelementptr %Param, ptr %params, i64 %j
  %new = call ptr @new_array(ptr %wanted)
  %no_array = icmp eq ptr %new, null
  br i1 %no_array, label %fail, label %collect
collect:
  %result = phi ptr [%old, %reuse], [%new, %allocate]
  %result_data = call ptr @data_of(ptr %result)
  %result_slot = getelementptr ptr, ptr %table, i64 %j
  store ptr %result_data, ptr %result_slot
  %position = sub i64 %j, %inputs
  %stored = call i32 @PyTuple_SetItem(ptr %results, i64 %position, ptr %result)
  %next_j = add i64 %j, 1
  br label %each_output
run:
  %ran = call i1 @run_tasks(ptr %plan_at, ptr %table)
  br i1 %ran, label %succeed, label %fail
succeed:
  ret ptr %results
fail:
  call void @Py_DecRef(ptr %results)
  ret ptr null
mismatch:
  %none_at = getelementptr ptr, ptr @objects, i64 1
  %none = load ptr, ptr %none_at
  call void @Py_IncRef(ptr %none)
  ret ptr %none
}
