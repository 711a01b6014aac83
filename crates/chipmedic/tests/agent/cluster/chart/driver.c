/* The driver's user space: with -DNODE, an NVML that is the simulator's; without it, an nvidia-smi. */

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef NODE
const char version[] = VERSION;

/* The agent itself must not see this variable, or it would link the simulator in and load nothing. */
__attribute__((constructor)) static void attach(void) { setenv("CHIPMEDIC_SIM", NODE, 1); }
#else
int main(void) {
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    puts(nvml ? dlsym(nvml, "version") : dlerror());
    return !nvml;
}
#endif
