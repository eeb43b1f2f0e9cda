/* The few types of FMI 2.0 that this FMU needs, for a build without the standard's headers. */

#include <stddef.h>

#ifdef _WIN32
#define FMI2_Export __declspec(dllexport)
#else
#define FMI2_Export
#endif

typedef enum { fmi2OK, fmi2Warning, fmi2Discard, fmi2Error } fmi2Status;
typedef enum { fmi2CoSimulation = 1 } fmi2Type;
typedef enum { fmi2LastSuccessfulTime = 2, fmi2Terminated } fmi2StatusKind;

typedef struct {
    void (*logger)(void *, const char *, fmi2Status, const char *, const char *, ...);
    void (*unused[3])(void);
    void *componentEnvironment;
} fmi2CallbackFunctions;
