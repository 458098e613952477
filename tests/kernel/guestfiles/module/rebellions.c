// SPDX-License-Identifier: GPL-2.0
/*
 * Test code, which drives nothing. It has the name, the sysfs class, the attributes and the device nodes of the vendor's
 * driver, and leaves the rest to the kernel: binding, devtmpfs, the device cgroup and the module's use count.
 *
 * Three things are our own invention:
 *  - A write to a chip's status gives it that status. A negative number is the error that reading it then gives.
 *  - A chip's attribute standin_group has the ID of its RSD group.
 *  - The driver's attribute standin_groups takes "create ID ADDRESS,ADDRESS" and "destroy ID", from the stand-in rbln-smi.
 */
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/pci.h>

#define NAME "rebellions"
#define MAX_MINORS 64

struct chip {
	struct pci_dev *function; /* NULL while the minor number is free. */
	int status;
	unsigned int group;
};

/* tables_lock guards both tables. A chip's index is its minor number, and so is a group's ID. */
static DEFINE_MUTEX(tables_lock);
static struct chip chips[MAX_MINORS];
static bool group_exists[MAX_MINORS];
static int chip_major, group_major;

static char *node_mode(const struct device *device, umode_t *mode)
{
	if (mode)
		*mode = 0666;
	return NULL;
}

static const struct class npu_class = { .name = NAME, .devnode = node_mode };

static int open_chip(struct inode *inode, struct file *file)
{
	return chips[iminor(inode)].function ? 0 : -ENODEV;
}

static int open_group(struct inode *inode, struct file *file)
{
	return group_exists[iminor(inode)] ? 0 : -ENODEV;
}

/* The owner makes an open node keep the module loaded. */
static const struct file_operations chip_operations = { .owner = THIS_MODULE, .open = open_chip };
static const struct file_operations group_operations = { .owner = THIS_MODULE, .open = open_group };

/* A chip's attributes. */

#define READ_ONLY(attribute, ...)                                                                        \
	static ssize_t attribute##_show(struct device *device, struct device_attribute *unused, char *page) \
	{                                                                                                \
		struct chip *chip __maybe_unused = dev_get_drvdata(device);                              \
		return sysfs_emit(page, __VA_ARGS__);                                                    \
	}                                                                                                \
	static DEVICE_ATTR_RO(attribute)

READ_ONLY(card_name, "%s\n", chip->function->device >= 0x2000 ? "RBLN-CR13" : "RBLN-CA22");
READ_ONLY(serial_id, "%016u\n", pci_dev_id(pci_physfn(chip->function)));
READ_ONLY(unique_id, "5ca1ab1e-0000-4000-8000-%012u\n", pci_dev_id(chip->function));
READ_ONLY(pci_addr, "%s\n", pci_name(chip->function));
READ_ONLY(kernel_version, "%s\n", DRIVER_VERSION);
READ_ONLY(fw_ver, "%s\n", DRIVER_VERSION);
READ_ONLY(dram_total, "%llu\n", 16ULL << 30);
READ_ONLY(standin_group, "%u\n", chip->group);

static ssize_t status_show(struct device *device, struct device_attribute *unused, char *page)
{
	struct chip *chip = dev_get_drvdata(device);

	if (chip->status < 0)
		return chip->status;
	return sysfs_emit(page, "%d\n", chip->status);
}

static ssize_t status_store(struct device *device, struct device_attribute *unused, const char *text, size_t length)
{
	struct chip *chip = dev_get_drvdata(device);
	int error = kstrtoint(text, 10, &chip->status);

	return error ? error : length;
}
static DEVICE_ATTR_RW(status);

static struct attribute *chip_attrs[] = {
	&dev_attr_card_name.attr, &dev_attr_serial_id.attr, &dev_attr_unique_id.attr, &dev_attr_pci_addr.attr,
	&dev_attr_kernel_version.attr, &dev_attr_fw_ver.attr, &dev_attr_dram_total.attr, &dev_attr_standin_group.attr,
	&dev_attr_status.attr, NULL,
};
ATTRIBUTE_GROUPS(chip);

/* RSD groups. The callers hold tables_lock. */

static int make_group_node(unsigned int id)
{
	struct device *node = device_create(&npu_class, NULL, MKDEV(group_major, id), NULL, "rsd%u", id);

	group_exists[id] = !IS_ERR(node);
	return PTR_ERR_OR_ZERO(node);
}

static bool is_listed(const struct chip *chip, const char *addresses)
{
	return chip->function && strstr(addresses, pci_name(chip->function));
}

static int create_group(unsigned int id, const char *addresses)
{
	int members = 0;

	if (group_exists[id])
		return -EEXIST;
	for (int i = 0; i < MAX_MINORS; i++) {
		if (!is_listed(&chips[i], addresses))
			continue;
		if (chips[i].group)
			return -EBUSY;
		members++;
	}
	if (!members)
		return -ENODEV;
	for (int i = 0; i < MAX_MINORS; i++)
		if (is_listed(&chips[i], addresses))
			chips[i].group = id;
	return make_group_node(id);
}

static int destroy_group(unsigned int id)
{
	if (!group_exists[id])
		return -ENOENT;
	for (int i = 0; i < MAX_MINORS; i++)
		if (chips[i].group == id)
			chips[i].group = 0;
	group_exists[id] = false;
	device_destroy(&npu_class, MKDEV(group_major, id));
	return 0;
}

static bool has_members(unsigned int id)
{
	for (int i = 0; i < MAX_MINORS; i++)
		if (chips[i].function && chips[i].group == id)
			return true;
	return false;
}

static ssize_t standin_groups_store(struct device_driver *driver, const char *command, size_t length)
{
	unsigned int id;
	int error = -EINVAL;

	guard(mutex)(&tables_lock);
	if (sscanf(command, "create %u", &id) == 1 && id > 0 && id < MAX_MINORS)
		error = create_group(id, command);
	else if (sscanf(command, "destroy %u", &id) == 1 && id > 0 && id < MAX_MINORS)
		error = destroy_group(id);
	return error ? error : length;
}
static DRIVER_ATTR_WO(standin_groups);

static struct attribute *driver_attrs[] = { &driver_attr_standin_groups.attr, NULL };
ATTRIBUTE_GROUPS(driver);

/* The PCI driver. A chip takes the lowest free number, so chips swap names if they are bound in another order. */

static int minor_of(const struct pci_dev *function)
{
	for (int i = 0; i < MAX_MINORS; i++)
		if (chips[i].function == function)
			return i;
	return -ENOSPC;
}

static int bind_chip(struct pci_dev *function, const struct pci_device_id *id)
{
	struct device *node;
	char name[32];
	int minor, parent;

	guard(mutex)(&tables_lock);
	minor = minor_of(NULL);
	if (minor < 0)
		return minor;
	parent = function->is_virtfn ? minor_of(function->physfn) : -1;
	if (parent >= 0)
		snprintf(name, sizeof(name), "rbln%d-%d", parent, pci_iov_vf_id(function));
	else
		snprintf(name, sizeof(name), "rbln%d", minor);
	chips[minor] = (struct chip){ .function = function };
	node = device_create_with_groups(&npu_class, &function->dev, MKDEV(chip_major, minor), &chips[minor], chip_groups, "%s", name);
	if (IS_ERR(node))
		chips[minor].function = NULL;
	return PTR_ERR_OR_ZERO(node);
}

static void unbind_chip(struct pci_dev *function)
{
	unsigned int group;
	int minor;

	pci_disable_sriov(function); /* This unbinds the virtual functions, so it must come before the lock. */
	guard(mutex)(&tables_lock);
	minor = minor_of(function);
	group = chips[minor].group;
	device_destroy(&npu_class, MKDEV(chip_major, minor));
	chips[minor] = (struct chip){};
	if (group && !has_members(group))
		destroy_group(group);
}

static const struct pci_device_id npu_ids[] = { { PCI_DEVICE(0x1eff, PCI_ANY_ID) }, {} };

static struct pci_driver npu_driver = {
	.name = NAME,
	.id_table = npu_ids,
	.probe = bind_chip,
	.remove = unbind_chip,
	.sriov_configure = pci_sriov_configure_simple,
	.groups = driver_groups,
};

static int __init rebellions_init(void)
{
	int error;

	chip_major = __register_chrdev(0, 0, MAX_MINORS, "rbln", &chip_operations);
	if (chip_major < 0)
		return chip_major;
	error = group_major = __register_chrdev(0, 0, MAX_MINORS, "rsd", &group_operations);
	if (error < 0)
		goto undo_chip_major;
	error = class_register(&npu_class);
	if (error)
		goto undo_group_major;
	error = make_group_node(0);
	if (error)
		goto undo_class;
	error = pci_register_driver(&npu_driver);
	if (!error)
		return 0;

	destroy_group(0);
undo_class:
	class_unregister(&npu_class);
undo_group_major:
	__unregister_chrdev(group_major, 0, MAX_MINORS, "rsd");
undo_chip_major:
	__unregister_chrdev(chip_major, 0, MAX_MINORS, "rbln");
	return error;
}

static void __exit rebellions_exit(void)
{
	pci_unregister_driver(&npu_driver); /* Every group but the default one ends with its last member. */
	destroy_group(0);
	class_unregister(&npu_class);
	__unregister_chrdev(group_major, 0, MAX_MINORS, "rsd");
	__unregister_chrdev(chip_major, 0, MAX_MINORS, "rbln");
}

module_init(rebellions_init);
module_exit(rebellions_exit);
MODULE_VERSION(DRIVER_VERSION);
MODULE_DESCRIPTION("Test code: stands in for the driver of Rebellions NPUs, and drives nothing");
MODULE_LICENSE("GPL");
