#include "net/sysfs.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

xr_net_path xr_net_path_format(const char *format, ...)
{
    xr_net_path path;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text, sizeof(path.text), format, arguments);
    va_end(arguments);
    return path;
}

xr_net_attribute xr_net_attribute_read(const xr_net_path *folder, const char *name)
{
    xr_net_attribute attribute = {""};
    FILE *file = fopen(xr_net_path_format("%s/%s", folder->text, name).text, "re");
    if (file == NULL)
        return attribute;
    if (fgets(attribute.text, sizeof(attribute.text), file) == NULL)
        attribute.text[0] = '\0';
    fclose(file);
    attribute.text[strcspn(attribute.text, "\r\n")] = '\0';
    return attribute;
}

void xr_net_locate_device(const xr_net_path *folder, xrun_net_device *device)
{
    char *path = realpath(xr_net_path_format("%s/device", folder->text).text, NULL);
    snprintf(device->pci_path, sizeof(device->pci_path), "%s", path ? path : "");
    free(path);
}
