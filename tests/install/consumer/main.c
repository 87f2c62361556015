/* A program outside the project, which sees the installed header and library alone. */
#include <xrun/xrun.h>

#include <stdio.h>

int main(void)
{
    xrun_config config = {.struct_size = sizeof config, .backend = "host"};
    xrun_info info = {.struct_size = sizeof info};
    xrun_context *context = NULL;
    if (xrun_init(&config, &context) != XRUN_OK || xrun_context_info(context, &info) != XRUN_OK) {
        fprintf(stderr, "%s\n", xrun_last_error()->message);
        return 1;
    }
    printf("%s %d\n", info.backend, info.size);
    xrun_destroy(context);
    return 0;
}
