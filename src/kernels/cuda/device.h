/* The text of each header in device/, embedded at build time. Each may use those that stand before it here. */
#pragma once

extern const char df_device_ptx[], df_device_pack[], df_device_math[], df_device_reduce[], df_device_loop[],
    df_device_peers[], df_device_map[], df_device_fold[], df_device_threads[], df_device_team[], df_device_tile[],
    df_device_sweep[], df_device_scan[], df_device_matrix_ptx[], df_device_chain[], df_device_chain_warps[],
    df_device_chain_warpgroups[];
