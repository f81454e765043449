/* Carries out file operations, given as triples of arguments, and prints what it sees. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static int put(const char *path, int flags, const char *text) {
    int file = open(path, flags, 0640);
    return file < 0 || write(file, text, strlen(text)) < 0 ? -1 : close(file);
}

static int show(const char *path) {
    struct stat status;
    int file = open(path, O_RDONLY);
    if (file < 0 || fstat(file, &status) < 0) return -1;
    if (S_ISREG(status.st_mode) && status.st_size)
        fwrite(mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, file, 0), 1, status.st_size, stdout);
    return close(file);
}

static int list(const char *path) {
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) printf("%s ", entries[i]->d_name);
    return count < 0 ? -1 : 0;
}

static int describe(const char *path) {
    struct stat status;
    if (lstat(path, &status) < 0) return -1;
    return printf("%o %ld", status.st_mode, S_ISDIR(status.st_mode) ? 0 : status.st_size) < 0;
}

static int enter(const char *path) {
    char here[4096];
    return chdir(path) < 0 || !getcwd(here, sizeof here) ? -1 : printf("%s", here) < 0;
}

static int carry_out(const char *what, const char *a, const char *b) {
    if (!strcmp(what, "write")) return put(a, O_WRONLY | O_CREAT | O_TRUNC, b);
    if (!strcmp(what, "append")) return put(a, O_WRONLY | O_CREAT | O_APPEND, b);
    if (!strcmp(what, "create")) return put(a, O_WRONLY | O_CREAT | O_EXCL, b);
    if (!strcmp(what, "patch")) return put(a, O_RDWR, b);
    if (!strcmp(what, "truncate")) return truncate(a, 2);
    if (!strcmp(what, "chmod")) return chmod(a, 0750);
    if (!strcmp(what, "mkdir")) return mkdir(a, 0755);
    if (!strcmp(what, "unlink")) return unlink(a);
    if (!strcmp(what, "rmtree")) return rmdir(a);
    if (!strcmp(what, "rename")) return rename(a, b);
    if (!strcmp(what, "symlink")) return symlink(a, b);
    if (!strcmp(what, "link") || !strcmp(what, "copy")) return link(a, b);
    if (!strcmp(what, "read")) return show(a);
    if (!strcmp(what, "list")) return list(a);
    if (!strcmp(what, "stat")) return describe(a);
    return enter(a);
}

int main(int count, char **words) {
    for (int i = 1; i + 2 < count; i += 3) {
        int result = carry_out(words[i], words[i + 1], words[i + 2]);
        printf(" <- c %s %s %s: %s\n", words[i], words[i + 1], words[i + 2], result ? strerror(errno) : "ok");
    }
    return 0;
}
