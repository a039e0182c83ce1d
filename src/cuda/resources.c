#include "cuda/resources.h"

df_resource *df_resource_take(df_env *env, df_device *device, const df_resource_kind *kind) {
  if (df_failed(env)) return NULL;
  pthread_mutex_lock(&device->lock);
  df_resource **link = &device->idle;
  while (*link && (*link)->kind != kind) link = &(*link)->next;
  df_resource *resource = *link;
  if (resource) *link = resource->next;
  pthread_mutex_unlock(&device->lock);
  if (resource || !(resource = df_device_allocate_host(env, device, sizeof *resource))) return resource;

  resource->kind = kind;
  if (kind->make) resource->handle = kind->make(env, device);
  if (!df_failed(env)) return resource;
  df_release(&device->env, resource);
  return NULL;
}

void df_resource_give_back(df_device *device, df_resource *resource) {
  if (!resource) return;
  if (!resource->handle) {
    df_release(&device->env, resource);
  } else if (resource->kind->make) {
    pthread_mutex_lock(&device->lock);
    resource->next = device->idle;
    device->idle = resource;
    pthread_mutex_unlock(&device->lock);
  } else {
    df_resource *latest = device->retired;
    do resource->next = latest;
    while (!atomic_compare_exchange_weak(&device->retired, &latest, resource));
  }
}

static void destroy_list(df_device *device, df_resource *resource) {
  for (df_resource *next; resource; resource = next) {
    next = resource->next;
    resource->kind->destroy(device, resource->handle);
    df_release(&device->env, resource);
  }
}

void df_resources_destroy(df_device *device, bool all) {
  df_chore chore = df_chore_begin(NULL, device);
  destroy_list(device, atomic_exchange(&device->retired, NULL));
  if (all) destroy_list(device, device->idle);
  df_chore_end(device, chore);
}
