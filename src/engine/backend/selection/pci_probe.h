/* The PCI bus shows a GPU even when it has no driver. Having no GPU is no problem; having one that
 * cannot be used is, unless the user has hidden it. */
#ifndef RECURD_ENGINE_BACKEND_SELECTION_PCI_PROBE_H
#define RECURD_ENGINE_BACKEND_SELECTION_PCI_PROBE_H

#include "base/error.h"

/* Each takes a back end's ERROR_NOT_FOUND. If there is a GPU that it should have found, they name
 * that, give the remedy, and change the code. */
void pci_explain_missing_cuda(struct error *error, bool opencl_is_next);
void pci_explain_missing_opencl(struct error *error);

#endif
