// Runs a grid's blocks in turn. A block's threads are fibers, which take turns from one barrier to the next.
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <ucontext.h>

enum { THREADS = 256, STACK = 1 << 16 };
struct Index { unsigned x; } threadIdx, blockIdx;
unsigned long long lanes[THREADS];

static jmp_buf scheduler, fibers[THREADS];
static char stacks[THREADS][STACK];
static int waiting;
static void (*running)(void*);
static void* parameters;

static void give_way() {
    if (!_setjmp(fibers[threadIdx.x])) _longjmp(scheduler, 1);
}

static void fiber() {
    for (;;) {
        give_way();
        running(parameters);
    }
}

static void __attribute__((noinline)) resume(ucontext_t* start) {
    if (_setjmp(scheduler)) return;
    if (start) setcontext(start);
    _longjmp(fibers[threadIdx.x], 1);
}

extern "C" void __syncthreads() {
    waiting++;
    give_way();
}

// Returns whether all threads came to each barrier. The order of the threads changes with each launch.
extern "C" bool launch(void (*kernel)(void*), void* words, unsigned blocks, bool has_barriers) {
    static unsigned launches;
    static ucontext_t contexts[THREADS];
    for (threadIdx.x = 0; !launches && threadIdx.x < THREADS; threadIdx.x++) {
        ucontext_t* context = &contexts[threadIdx.x];
        getcontext(context);
        context->uc_stack = {stacks[threadIdx.x], 0, STACK};
        makecontext(context, fiber, 0);
        resume(context);
    }
    bool reversed = ++launches % 2;
    running = kernel, parameters = words;
    for (unsigned block = 0; block < blocks; block++) {
        blockIdx.x = reversed ? blocks - 1 - block : block;
        do {
            waiting = 0;
            for (unsigned thread = 0; thread < THREADS; thread++) {
                threadIdx.x = reversed ? THREADS - 1 - thread : thread;
                has_barriers ? resume(nullptr) : kernel(words);
            }
            if (waiting % THREADS) return launches = 0;
        } while (waiting);
    }
    return true;
}
