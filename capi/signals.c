/*
 * The Go runtime starts its threads before main(), and they inherit the loader's
 * signal mask. Left unblocked they would take, and die of, a SIGTERM that the
 * program blocks to read it from a signalfd. So all signals are blocked while the
 * runtime's constructor runs, which the linker puts between these two.
 */
#include <signal.h>
#include <stddef.h>

static sigset_t original;

__attribute__((constructor(101))) static void block_signals(void)
{
	sigset_t all;
	sigfillset(&all);
	sigdelset(&all, SIGURG); /* preempts goroutines */
	pthread_sigmask(SIG_BLOCK, &all, &original);
}

__attribute__((constructor)) static void restore_signals(void)
{
	pthread_sigmask(SIG_SETMASK, &original, NULL);
}
