/* The test host's stand-in for the header that comes with Adams: only what the subroutines use. */

#define STATEMENT(name)                                                                            \
    struct name {                                                                                  \
        int ID, NPAR;                                                                              \
        const double *PAR;                                                                         \
    }

STATEMENT(sAdamsGforce);
STATEMENT(sAdamsSforce);
STATEMENT(sAdamsDiff);
STATEMENT(sAdamsMotion);

void c_sysary(const char *name, const int *ids, int size, double *values, int *count, int *error);
void c_sysfnc(const char *name, const int *ids, int size, double *value, int *error);
void c_errmes(int error, const char *message, int id, const char *ending);
