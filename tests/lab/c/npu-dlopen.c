/* npu-dlopen SONAME SYMBOL loads a library as a workload would, through glibc's
 * own search, and prints what its `const char *SYMBOL(void)` returns. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
	if (argc != 3) {
		fputs("usage: npu-dlopen SONAME SYMBOL\n", stderr);
		return 2;
	}
	void *library = dlopen(argv[1], RTLD_NOW);
	const char *(*function)(void) = library ? (const char *(*)(void))dlsym(library, argv[2]) : NULL;
	if (!function) {
		fprintf(stderr, "%s\n", dlerror());
		return 1;
	}
	puts(function());
	return 0;
}
