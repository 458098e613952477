// SPDX-License-Identifier: GPL-2.0
/*
 * Test code. QEMU cannot give a PCI device other IDs, so this module overwrites the kernel's record of them.
 * sysfs and the matching of drivers go by that record. The configuration space still has QEMU's IDs.
 */
#include <linux/module.h>
#include <linux/pci.h>

#define REBELLIONS 0x1eff
#define ACCELERATOR_CLASS 0x120000

static const struct pci_device_id disguises[] = {
	{ PCI_DEVICE(0x1234, 0x11e8), .driver_data = 0x1220 }, /* QEMU's edu device becomes an RBLN-CA22. */
	{ PCI_DEVICE(0x1b36, 0x0010), .driver_data = 0x2130 }, /* Its NVMe controller has SR-IOV, and becomes an RBLN-CR13. */
	{}
};

static void set_ids(struct pci_dev *function, u16 device)
{
	function->vendor = REBELLIONS;
	function->device = device;
	function->class = ACCELERATOR_CLASS;
}

static void disguise(struct pci_dev *function)
{
	const struct pci_device_id *match = pci_match_id(disguises, function);
	struct pci_dev *chip = pci_physfn(function);

	if (chip != function && chip->vendor == REBELLIONS)
		set_ids(function, chip->device + 1); /* The vendor numbers a virtual function one above its chip. */
	else if (match)
		set_ids(function, match->driver_data);
}

/* Virtual functions, and devices that a rescan finds, arrive later. This runs before any driver is offered them. */
static int on_bus_event(struct notifier_block *block, unsigned long event, void *device)
{
	if (event == BUS_NOTIFY_ADD_DEVICE)
		disguise(to_pci_dev(device));
	return NOTIFY_DONE;
}

static struct notifier_block bus_listener = { .notifier_call = on_bus_event };

static int __init npu_ids_init(void)
{
	struct pci_dev *function = NULL;
	int error = bus_register_notifier(&pci_bus_type, &bus_listener);

	for_each_pci_dev(function)
		disguise(function);
	return error;
}

module_init(npu_ids_init);
MODULE_DESCRIPTION("Test code: gives QEMU's PCI devices the IDs of NPUs");
MODULE_LICENSE("GPL");
