; The thread pool. One task runs on it at a time; a caller that finds it busy runs alone.
;
; A task is cut into chunks. The caller claims them from the front and workers from the back, so
; that on repeated calls each core tends to meet the data that it already has in cache. The caller
; waits only for chunks that were claimed, so a worker that never shows up cannot hang it.

%Job = type { ptr, ptr, i64, i64, ptr, i64, i64 }  ; task, table, extent, chunks, scratch, its stride, first
%Worker = type { ptr, i64, i64, [5 x i64] }   ; lock to sleep on, whether asleep, number

@busy = global i64 0, align 64
@unclaimed = global i64 0, align 64           ; first chunk in the low half, end in the high half
@finished = global i64 0, align 64
@job = internal global %Job zeroinitializer, align 64
@workers = global ptr null
@worker_count = global i64 0

declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i32 @sched_yield()

define internal i1 @has_work() nounwind {
  %state = load atomic i64, ptr @unclaimed seq_cst, align 8
  %first = and i64 %state, 4294967295
  %end = lshr i64 %state, 32
  %any = icmp ult i64 %first, %end
  ret i1 %any
}

; Claims and runs chunks until none is left. Thread 0 is the caller.
define internal void @work(i64 %thread) nounwind {
entry:
  %is_caller = icmp eq i64 %thread, 0
  %step = select i1 %is_caller, i64 1, i64 -4294967296
  br label %look
look:
  %state = load atomic i64, ptr @unclaimed acquire, align 8
  %first = and i64 %state, 4294967295
  %end = lshr i64 %state, 32
  %any = icmp ult i64 %first, %end
  br i1 %any, label %claim, label %done
claim:
  %after = add i64 %state, %step
  %swap = cmpxchg ptr @unclaimed, i64 %state, i64 %after acq_rel acquire
  %won = extractvalue { i64, i1 } %swap, 1
  br i1 %won, label %run, label %look
run:                                          ; the job cannot change until this chunk is finished
  %last = sub i64 %end, 1
  %chunk = select i1 %is_caller, i64 %first, i64 %last
  %job = load %Job, ptr @job
  %task = extractvalue %Job %job, 0
  %table = extractvalue %Job %job, 1
  %extent = extractvalue %Job %job, 2
  %chunks = extractvalue %Job %job, 3
  %scratch = extractvalue %Job %job, 4
  %stride = extractvalue %Job %job, 5
  %origin = extractvalue %Job %job, 6
  %low = mul i64 %chunk, %extent
  %high = add i64 %low, %extent
  %from = udiv i64 %low, %chunks
  %to = udiv i64 %high, %chunks
  %start = add i64 %origin, %from
  %stop = add i64 %origin, %to
  %offset = mul i64 %thread, %stride
  %own = getelementptr i8, ptr %scratch, i64 %offset
  call void %task(ptr %table, i64 %start, i64 %stop, ptr %own)
  %counted = atomicrmw add ptr @finished, i64 1 release
  br label %look
done:
  ret void
}

; A worker's whole life: work, spin a little in case more comes, then sleep until woken.
define void @serve(ptr %worker) nounwind {
entry:
  %lock = load ptr, ptr %worker
  %asleep = getelementptr %Worker, ptr %worker, i64 0, i32 1
  %number_at = getelementptr %Worker, ptr %worker, i64 0, i32 2
  %number = load i64, ptr %number_at
  br label %awake
awake:
  call void @work(i64 %number)
  br label %spin
spin:
  %spins = phi i64 [0, %awake], [%more, %idle]
  %found = call i1 @has_work()
  br i1 %found, label %awake, label %idle
idle:                                         ; yielding lets a BLAS thread have the core at once
  $YIELD
  %more = add i64 %spins, 1
  %patient = icmp ult i64 %more, $SPINS
  br i1 %patient, label %spin, label %doze
doze:
  store atomic i64 1, ptr %asleep seq_cst, align 8
  %missed = call i1 @has_work()
  br i1 %missed, label %retract, label %sleep
retract:                                      ; if a caller has cleared the flag, it also unlocks
  %flag = atomicrmw xchg ptr %asleep, i64 0 seq_cst
  %ours = icmp ne i64 %flag, 0
  br i1 %ours, label %awake, label %sleep
sleep:
  %woken = call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %awake
}

; Runs %extent iterations of a task, from %first. %scratch has %stride bytes for each thread.
define internal void @run_task(ptr %task, ptr %table, i64 %first, i64 %extent, ptr %scratch, i64 %stride, i64 %spread) nounwind {
entry:
  %count = load i64, ptr @worker_count
  %helpers = mul i64 %count, %spread
  %has_workers = icmp ne i64 %helpers, 0
  %divisible = icmp ugt i64 %extent, 1
  %worthwhile = and i1 %has_workers, %divisible
  br i1 %worthwhile, label %reserve, label %alone
reserve:
  %was_busy = atomicrmw xchg ptr @busy, i64 1 acquire
  %is_free = icmp eq i64 %was_busy, 0
  br i1 %is_free, label %publish, label %alone
alone:
  %stop = add i64 %first, %extent
  call void %task(ptr %table, i64 %first, i64 %stop, ptr %scratch)
  ret void
publish:
  %threads = add i64 %count, 1
  %wanted = mul i64 %threads, $CHUNKS_PER_THREAD
  %few = icmp ult i64 %extent, %wanted
  %chunks = select i1 %few, i64 %extent, i64 %wanted
  %j0 = insertvalue %Job poison, ptr %task, 0
  %j1 = insertvalue %Job %j0, ptr %table, 1
  %j2 = insertvalue %Job %j1, i64 %extent, 2
  %j3 = insertvalue %Job %j2, i64 %chunks, 3
  %j4 = insertvalue %Job %j3, ptr %scratch, 4
  %j5 = insertvalue %Job %j4, i64 %stride, 5
  %j6 = insertvalue %Job %j5, i64 %first, 6
  store %Job %j6, ptr @job
  store atomic i64 0, ptr @finished monotonic, align 8
  %state = shl i64 %chunks, 32
  store atomic i64 %state, ptr @unclaimed seq_cst, align 8
  %all = load ptr, ptr @workers
  br label %rouse
rouse:
  %i = phi i64 [0, %publish], [%next, %roused]
  %worker = getelementptr %Worker, ptr %all, i64 %i
  %asleep = getelementptr %Worker, ptr %worker, i64 0, i32 1
  %flag = atomicrmw xchg ptr %asleep, i64 0 seq_cst
  %sleeping = icmp ne i64 %flag, 0
  br i1 %sleeping, label %unlock, label %roused
unlock:
  %lock = load ptr, ptr %worker
  call void @PyThread_release_lock(ptr %lock)
  br label %roused
roused:
  %next = add i64 %i, 1
  %more_workers = icmp ult i64 %next, %count
  %more_work = call i1 @has_work()
  %again = and i1 %more_workers, %more_work
  br i1 %again, label %rouse, label %join
join:
  call void @work(i64 0)
  br label %wait
wait:
  %waits = phi i64 [0, %join], [%waited, %waiting], [%waited, %make_way]
  %done = load atomic i64, ptr @finished acquire, align 8
  %complete = icmp eq i64 %done, %chunks
  br i1 %complete, label %release, label %waiting
waiting:
  $PAUSE
  %waited = add i64 %waits, 1
  %overdue = icmp ugt i64 %waits, $SPINS
  br i1 %overdue, label %make_way, label %wait
make_way:                                     ; a worker may have lost its core in mid-chunk
  $YIELD
  br label %wait
release:
  store atomic i64 0, ptr @busy release, align 8
  ret void
}
