/* Runs jobs on the threads that torch has started, without needing OpenMP from the compiler.
 *
 * Threads of our own would compete with torch's, which spin while they wait for its next operator.
 */
#define INLINE static inline __attribute__((always_inline))

/* `GOMP_parallel` of torch's OpenMP runtime, set by the loader. Without it, one thread does all. */
void (*start_team)(void (*)(void *), void *, unsigned threads, unsigned flags);

/* Does one job, and returns nonzero when out of memory. */
typedef int Task(const void *arguments, long job);

typedef struct {
    Task *task;
    const void *arguments;
    long jobs, next;
    int failed;
} Queue;

static void take_jobs(void *shared) {
    Queue *q = shared;
    for (long job; (job = __atomic_fetch_add(&q->next, 1, __ATOMIC_RELAXED)) < q->jobs;)
        if (q->task(q->arguments, job)) __atomic_store_n(&q->failed, 1, __ATOMIC_RELAXED);
}

/* A job's result must not depend on which thread takes it. Returns nonzero if any job did. */
static int in_parallel(Task *task, const void *arguments, long jobs, long threads) {
    Queue queue = {task, arguments, jobs, 0, 0};
    if (start_team && threads > 1 && jobs > 1) start_team(take_jobs, &queue, threads, 0);
    else take_jobs(&queue);
    return queue.failed;
}
