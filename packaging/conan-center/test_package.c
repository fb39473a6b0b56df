#include <cushare/cushare.h>

#include <stdio.h>

int main(void) {
    printf("cushare %s\n", cushare_version());
    return cushare_now_ns() == 0;
}
